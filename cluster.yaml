# A GPU cluster on AWS. docs/cluster.md has the steps. Run `ray up cluster.yaml` in this folder.

# ---- Fill these in -------------------------------------------------------------------------------
cluster_name: lmfmri
max_workers: 8  # the most workers that you will pay for at once
provider:
  region: us-east-1
  type: aws
  # The stack's output SecurityGroup, which opens SSH to your addresses only.
  security_group_ids: &group [YOUR-SECURITY-GROUP]
  cache_stopped_nodes: false  # terminate idle nodes, since stopped ones keep billing for disks
initialization_commands:
  # The bucket that you gave to cluster-roles.yaml. Each sweep is stored under its name there.
  - echo 'export LMFMRI_RESULTS=s3://YOUR-BUCKET' > ~/.lmfmri
# --------------------------------------------------------------------------------------------------

idle_timeout_minutes: 5
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver and no tasks
    node_config:
      InstanceType: m7i.xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: lmfmri-head}
      SecurityGroupIds: *group
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 250, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu:
    min_workers: 0
    max_workers: 1000  # `max_workers` above is the limit that counts
    resources: {}  # Ray looks them up
    node_config:
      InstanceType: g6.2xlarge  # one L4, 8 CPUs, 32 GB; the GPU must support bfloat16
      InstanceMarketOptions: {MarketType: spot}  # delete this line for on-demand machines
      ImageId: *image
      IamInstanceProfile: {Name: lmfmri-worker}
      SecurityGroupIds: *group
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings: *disk
  cpu:  # for GloVe, which would hold a GPU machine for hours
    min_workers: 0
    max_workers: 1
    resources: {no_gpu: 100}
    node_config:
      InstanceType: c7i.8xlarge  # 32 CPUs, 64 GB
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: {Name: lmfmri-worker}
      SecurityGroupIds: *group
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings: *disk

# Only the source, since Ray hashes all that it mounts.
file_mounts:
  ~/lmfmri/lmfmri: lmfmri
  ~/lmfmri/sweeps: sweeps
  ~/lmfmri/pyproject.toml: pyproject.toml
  ~/lmfmri/.python-version: .python-version
  ~/lmfmri/README.md: README.md
rsync_exclude: ["**/__pycache__"]
# A worker that starts days after the head gets the same Python, to the patch, and the same libraries.
cluster_synced_files: [~/python-version.txt, ~/installed.txt]

setup_commands:
  - >-
    echo 'export PATH=~/venv/bin:$PATH RAY_ADDRESS=auto RAY_USAGE_STATS_ENABLED=0
    HF_HUB_DISABLE_TELEMETRY=1 THP_MEM_ALLOC_ENABLE=1' >> ~/.lmfmri
  - grep -qsx 'source ~/.lmfmri' ~/.bashrc || echo 'source ~/.lmfmri' >> ~/.bashrc
  # The image's Python is too old. Those that uv fetches have the headers that compiling needs.
  - >-
    test -x ~/tools/bin/uv || (sudo apt-get -o DPkg::Lock::Timeout=600 update -qq &&
    sudo apt-get -o DPkg::Lock::Timeout=600 install -y -qq build-essential python3-venv tmux &&
    /usr/bin/python3 -m venv ~/tools && ~/tools/bin/pip install -q uv)
head_setup_commands:
  - >-
    ~/venv/bin/python -V | grep -qF " $(cat ~/lmfmri/.python-version)." ||
    ~/tools/bin/uv venv --clear --seed --managed-python --python "$(cat ~/lmfmri/.python-version)" ~/venv
  - cd ~/lmfmri && ~/venv/bin/pip install -q -e '.[cluster]'
  - ~/venv/bin/python -V | cut -d ' ' -f 2 > ~/python-version.txt
  - ~/venv/bin/pip freeze --exclude-editable > ~/installed.txt
worker_setup_commands:
  - >-
    ~/venv/bin/python -V | grep -qxF "Python $(cat ~/python-version.txt)" ||
    ~/tools/bin/uv venv --clear --seed --managed-python --python "$(cat ~/python-version.txt)" ~/venv
  - cd ~/lmfmri && ~/venv/bin/pip install -q -c ~/installed.txt -e '.[cluster]'

head_start_ray_commands:
  # Ray is started anew only if it is down, or says that no job is running.
  - >-
    if pgrep -x gcs_server > /dev/null &&
    ! ray list jobs --filter status=RUNNING 2>&1 | grep -q '^No resource';
    then echo 'A sweep is running, so Ray is left as it is.';
    else ray stop; ulimit -n 65536; ray start --head --port=6379 --object-manager-port=8076
    --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
    --disable-usage-stats; fi
worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
    --disable-usage-stats
