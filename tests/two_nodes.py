"""`ray up` on two hosts with Ray's local provider, a sweep, killed workers, and `ray down`.

test_two_nodes.py runs this as the first process of new network, PID and mount namespaces, which
play the laptop. Each host has namespaces of its own within them, and its own /tmp and home. No
namespace has a route out, and `ray stop` sees only its own host's processes.
"""

import json
import os
import random
import shlex
import subprocess
import sys
import time
from pathlib import Path

import ordeal
import psutil
import yaml
from aws import LocalAws

ROOT, BIN = Path(__file__).parents[1], Path(sys.executable).parent
LAPTOP, HOSTS = "10.77.0.1", {"head": "10.77.0.2", "worker": "10.77.0.3"}
HOME = "/tmp/home"
QUIET = {"RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9"}


def shell(command):
    done = subprocess.run(
        command,
        shell=True,
        text=True,
        timeout=600,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    print(f"$ {command}\n{done.stdout[-3000:]}", flush=True)
    assert done.returncode == 0, command
    return done.stdout


def boot(folder, name, environment):
    """Start a host that has Python installed, and an SSH server."""
    (home := folder / name / "home").mkdir(parents=True)
    (home / "venv").symlink_to(BIN.parent)
    (home / ".ssh").mkdir()
    (home / ".ssh/authorized_keys").write_text((folder / "key.pub").read_text())
    environment = environment | {"PYTHONPATH": f"{HOME}/lmfmri", "SLURM_CPUS_PER_TASK": "1"}
    (home / ".bashrc").write_text("".join(f"export {k}={v}\n" for k, v in environment.items()))
    (home / ".profile").write_text("source ~/.bashrc\n")
    users = Path("/etc/passwd").read_text().replace(":/root:", f":{HOME}:")
    (folder / name / "passwd").write_text(users)
    shell(f"cp {folder}/key {folder}/{name}/host_key")
    options = ["HostKey=/tmp/host_key", "StrictModes=no", "UsePAM=no", "PidFile=none", "UseDNS=no"]
    script = f"""
        set -e; hostname {name}; mount --bind {folder}/{name} /tmp
        mount --bind /tmp/passwd /etc/passwd
        mount --bind /run/hosts /etc/hosts
        until ip link set {name}0 up 2>/dev/null; do sleep 0.1; done
        ip link set lo up; ip addr add {HOSTS[name]}/24 dev {name}0; cd /
        /usr/sbin/sshd -D -f /dev/null -o {" -o ".join(options)}; true
    """
    spaces = ["unshare", "--net", "--pid", "--mount", "--uts", "--fork", "--mount-proc"]
    host = psutil.Popen([*spaces, "bash", "-c", script])
    ordeal.wait_for(host.children)
    shell(f"ip link add {name}1 type veth peer name {name}0 netns {host.pid}")
    shell(f"ip link set {name}1 master bridge0 up")
    return host


def local_config(folder):
    """The project's cluster.yaml, with other machines and without the installation."""
    config = yaml.safe_load((ROOT / "cluster.yaml").read_text().replace("YOUR-BUCKET", "lab"))
    del config["available_node_types"], config["head_node_type"]
    config["provider"] = {
        "type": "local",
        "head_ip": HOSTS["head"],
        "worker_ips": [HOSTS["worker"], "10.77.0.4"],  # the autoscaler counts the head as one
    }
    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(folder / "key")}
    config["min_workers"] = config["max_workers"] = 2
    config["file_mounts"] = {to: str(ROOT / source) for to, source in config["file_mounts"].items()}
    for key in ("setup_commands", "head_setup_commands", "worker_setup_commands"):
        config[key] = [command for command in config[key] if "pip install" not in command]
    for name, address in HOSTS.items():
        commands, own = config[f"{name}_start_ray_commands"], f"--node-ip-address={address}"
        commands[-1] = commands[-1].replace("ray start", f"ray start --num-cpus=1 {own}")
    (folder / "local.yaml").write_text(yaml.safe_dump(config))


def record_head(folder):
    """Under today's autoscaler, the local provider does not record the head on the head itself."""
    tags = {"ray-node-type": "head", "ray-user-node-type": "local.cluster.node"}
    tags |= {"ray-node-status": "up-to-date", "ray-cluster-name": "lmfmri"}
    (folder / "head/ray").mkdir()
    state = {HOSTS["head"]: {"tags": tags, "state": "running"}}
    (folder / "head/ray/cluster-lmfmri.state").write_text(json.dumps(state))


def main(folder):
    shell("mount -t tmpfs tmpfs /run && mkdir /run/sshd && ip link set lo up")
    Path("/run/hosts").write_text(
        "127.0.0.1 localhost\n" + "".join(f"{a} {n}\n" for n, a in HOSTS.items())
    )
    shell("ip link add bridge0 type bridge && ip link set bridge0 up")
    shell(f"ip addr add {LAPTOP}/24 dev bridge0")
    assert "default" not in shell("ip route")
    shell(f"ssh-keygen -q -t ed25519 -N '' -f {folder}/key")
    aws = LocalAws(LAPTOP)
    aws.client("s3").create_bucket(Bucket="lab")
    hosts = {name: boot(folder, name, aws.environment | QUIET) for name in HOSTS}
    (folder / "scratch").mkdir()
    os.environ.update(aws.environment | QUIET, HOME=str(folder), PATH=f"{BIN}:{os.environ['PATH']}")
    os.environ["RAY_TMPDIR"] = str(folder / "scratch")
    os.chdir(folder)
    local_config(folder)
    record_head(folder)

    def on_head(command, option=""):
        return shell(f"ray exec local.yaml --no-config-cache {option} {shlex.quote(command)}")

    shell("ray up -y local.yaml --no-config-cache --disable-usage-stats")
    shell(f"ray rsync-up local.yaml {folder}/inputs/ '~/lmfmri/'")
    on_head("cd lmfmri && lmfmri run ordeal.py > ~/log 2>&1; echo $? > ~/status", "--tmux")
    ordeal.wait_for(lambda: ordeal.workers(hosts["head"], "ray::_call"))
    (server,) = ordeal.workers(hosts["head"], "gcs_server")
    again = subprocess.Popen(
        ["ray", "up", "-y", "local.yaml", "--no-config-cache"], stdin=subprocess.DEVNULL
    )

    # The autoscaler would restart a dead worker too, but only after most of this short sweep.
    join = (
        f"ray start --address={HOSTS['head']}:6379 --num-cpus=1 --node-ip-address={HOSTS['worker']}"
    )
    replacement = ["ssh", "-i", folder / "key", "-o", "StrictHostKeyChecking=no"]
    replacement += [
        "-o",
        "UserKnownHostsFile=/dev/null",
        HOSTS["worker"],
        f"source .bashrc; {join}",
    ]
    seen, rng, n_kills = {name: set() for name in HOSTS}, random.Random(0), 0
    status, deadline = folder / "head/home/status", time.monotonic() + 900
    while not status.exists():
        assert time.monotonic() < deadline
        for name, host in hosts.items():
            seen[name] |= {
                t for t in ("ImplicitFunc", "Scorer", "_call") if ordeal.workers(host, f"ray::{t}")
            }
        victim = ["ray::ImplicitFunc.train", "ray::Scorer.score", "none"][n_kills]
        if ordeal.workers(hosts["worker"], victim):
            time.sleep(rng.uniform(0, 1))
            for process in ordeal.workers(hosts["worker"], "ray"):
                ordeal.kill(process)
            n_kills += 1
            subprocess.Popen(replacement, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        time.sleep(0.1)
    print((folder / "head/home/log").read_text())
    assert status.read_text().strip() == "0"
    assert "0 missing, 0 running, 0 failed" in on_head("lmfmri status $LMFMRI_RESULTS/ordeal")
    assert (again.wait(60), ordeal.workers(hosts["head"], "gcs_server")) == (0, [server])
    shell("ray up -y local.yaml --no-config-cache")  # with no sweep, this does start Ray anew
    assert ordeal.all_gone([server])

    shell("ray down -y local.yaml")
    assert ordeal.all_gone(ordeal.workers(hosts["head"], "raylet"))  # EC2 would end the worker
    shell("lmfmri report s3://lab/ordeal")
    (folder / "seen.json").write_text(
        json.dumps({"kills": n_kills} | {n: sorted(t) for n, t in seen.items()})
    )


if __name__ == "__main__":
    assert os.getpid() == 1, "This must have namespaces of its own."
    main(Path(sys.argv[1]))
