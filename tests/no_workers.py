"""A head with the autoscaler that `ray up` starts, on a local AWS that refuses every launch.

test_two_nodes.py runs this as the first process of new network, PID and mount namespaces.
"""

import os
import sys
from pathlib import Path

import yaml
from aws import LocalAws
from builders import write_study
from two_nodes import BIN, QUIET, ROOT, shell


def main(folder):
    shell("ip link set lo up && mkdir -p /tmp/ray && mount -t tmpfs tmpfs /tmp/ray")
    aws = LocalAws()
    os.environ.update(aws.environment | QUIET, HOME=str(folder), PATH=f"{BIN}:{os.environ['PATH']}")
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_enable_autoscaler_v2="1")
    os.chdir(ROOT)
    from ray.autoscaler._private.commands import _bootstrap_config
    from ray.autoscaler._private.providers import _get_node_provider

    group = aws.client("ec2").create_security_group(GroupName="own", Description="own")["GroupId"]
    for name in ("head", "worker"):
        aws.client("iam").create_instance_profile(InstanceProfileName=f"lmfmri-{name}")
    text = (ROOT / "cluster.yaml").read_text().replace("YOUR-SECURITY-GROUP", group)
    config = _bootstrap_config(yaml.safe_load(text), no_config_cache=True)
    provider = _get_node_provider(config["provider"], "lmfmri")
    tags = {"ray-node-type": "head", "ray-user-node-type": "head", "ray-node-status": "up-to-date"}
    (head,) = provider.create_node(config["available_node_types"]["head"]["node_config"], tags, 1)
    (folder / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(config))
    shell("ray get-auth-token --generate > /dev/null")
    aws.refuse_launches("MaxSpotInstanceCountExceeded")
    shell(
        f"RAY_CLOUD_INSTANCE_ID={head} RAY_NODE_TYPE_NAME=head ray start --head --num-cpus=0 "
        "--include-dashboard=false --node-ip-address=127.0.0.1 --disable-usage-stats "
        f"--autoscaling-config=~/ray_bootstrap_config.yaml > {folder}/start.log 2>&1"
    )

    from lmfmri import cli
    from lmfmri.actors import watchman

    watchman._CHECK_SECONDS, watchman._REFUSED_SECONDS, watchman._SILENT_SECONDS = 3, 30, 120
    os.environ["RAY_ADDRESS"] = "127.0.0.1:6379"
    study = write_study(folder / "study")
    sys.argv = ["lmfmri", "score", str(study), "--model=random", "--out", str(folder / "out")]
    cli.main()


if __name__ == "__main__":
    assert os.getpid() == 1, "This must have namespaces of its own."
    main(Path(sys.argv[1]))
