"""cluster.yaml, under Ray's schema and its AWS provider, against a local AWS."""

import copy
import json
from pathlib import Path

import pytest
import yaml

from lmfmri.actors.allocation import allocate
from lmfmri.actors.capacity import Capacity, Node
from lmfmri.errors import InputError
from lmfmri.sweep import Resources, Training

ROOT = Path(__file__).parents[1]


@pytest.fixture
def config(monkeypatch):
    from ray.autoscaler._private.util import prepare_config, validate_config

    monkeypatch.chdir(ROOT)
    prepared = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(prepared)
    return prepared


def test_it_ships_this_checkout_and_none_of_rays_defaults(config):
    assert all((ROOT / source).exists() for source in config["file_mounts"].values())
    commands = " ".join(line for key in config if key.endswith("commands") for line in config[key])
    assert "--dashboard-host=127.0.0.1" in commands
    assert not any(word in commands for word in ("0.0.0.0", "nightly", "conda", "https://"))
    assert set(config["available_node_types"]) == {"head", "gpu", "cpu"}


def test_the_aws_provider_launches_each_kind_of_node(config, aws, tmp_path, monkeypatch):
    from ray.autoscaler._private.commands import _bootstrap_config
    from ray.autoscaler._private.providers import _get_node_provider

    monkeypatch.setenv("HOME", str(tmp_path))
    aws.client("cloudformation").create_stack(
        StackName="lmfmri",
        TemplateBody=(ROOT / "cluster-roles.yaml").read_text(),
        Parameters=[
            {"ParameterKey": "Bucket", "ParameterValue": "mine"},
            {"ParameterKey": "SshFrom", "ParameterValue": "203.0.113.7/32"},
        ],
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )
    with pytest.raises(AssertionError):  # rather than open SSH to all
        _bootstrap_config(copy.deepcopy(config), no_config_cache=True)
    (stack,) = aws.client("cloudformation").describe_stacks()["Stacks"]
    filled = json.dumps(config).replace("YOUR-SECURITY-GROUP", stack["Outputs"][0]["OutputValue"])
    ready = _bootstrap_config(json.loads(filled), no_config_cache=True)
    provider, ec2, iam = (
        _get_node_provider(ready["provider"], "lmfmri"),
        aws.client("ec2"),
        aws.client("iam"),
    )
    for name, kind in ready["available_node_types"].items():
        provider.create_node(kind["node_config"], {"ray-node-name": name}, 1)
    cpu, worker, head = sorted(
        (i for each in ec2.describe_instances()["Reservations"] for i in each["Instances"]),
        key=lambda instance: instance["InstanceType"],
    )
    assert (head.get("InstanceLifecycle"), worker["InstanceLifecycle"]) == (None, "spot")

    for instance in (head, worker, cpu):
        name = instance["IamInstanceProfile"]["Arn"].rpartition("/")[2]
        (role,) = iam.get_instance_profile(InstanceProfileName=name)["InstanceProfile"]["Roles"]
        policy = iam.get_role_policy(RoleName=role["RoleName"], PolicyName="use-results")
        assert "arn:aws:s3:::mine/*" in json.dumps(policy["PolicyDocument"])
        groups = ec2.describe_security_groups(
            GroupIds=[g["GroupId"] for g in instance["SecurityGroups"]]
        )
        rules = [rule for group in groups["SecurityGroups"] for rule in group["IpPermissions"]]
        opened = [(r["ToPort"], each["CidrIp"]) for r in rules for each in r["IpRanges"]]
        assert opened == [(22, "203.0.113.7/32")]

    empty = Capacity.of([Node(0, 0, 1e10)], ready)
    assert (empty.gpus, empty.threads(100, 1), empty.slots(8, 1)) == (8, 8, 8)
    trials = {family: (Training(family=family), 1e9) for family in ("glove", "gpt2")}
    needs = {name: each.needs for name, each in allocate(trials, Resources(), empty).items()}
    assert (needs["gpt2"], needs["glove"].keys()) == (
        {"CPU": 8, "GPU": 1},
        {"CPU", "memory", "no_gpu"},
    )
    provider.terminate_nodes(provider.non_terminated_nodes({}))
    states = {
        i["State"]["Name"]
        for each in ec2.describe_instances()["Reservations"]
        for i in each["Instances"]
    }
    assert states == {"terminated"}


def test_a_cluster_at_zero_is_planned_at_its_largest(config):
    config["available_node_types"]["gpu"]["resources"] = {"CPU": 16, "GPU": 2, "memory": 4e10}
    del config["available_node_types"]["cpu"]
    capacity = Capacity.of([Node(0, 0, 1e10)], config)
    assert (capacity.gpus, capacity.slots(1, 0.5), capacity.slots(1, 0, 1.5e10)) == (16, 32, 16)
    assert (capacity.threads(1), capacity.threads(500), capacity.threads(1, 0.5)) == (16, 1, 4)
    capacity.check_trial_fits(16, 1)
    with pytest.raises(InputError, match="17 CPUs, but there are 16 on a node"):
        capacity.check_trial_fits(17, 0)
    with pytest.raises(InputError, match="of a GPU, but there is none"):
        Capacity.of([Node(4, 0, 1e10)]).check_trial_fits(1, 1)
