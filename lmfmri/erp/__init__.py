"""The Bayesian ERP model of Turco and Houghton (2022), and its leave-one-out comparison."""
