from lmfmri.cli import main

main()
