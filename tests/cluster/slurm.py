"""A real one-node Slurm with two fake GPUs. It must run in the private namespaces that `UNSHARE_COMMAND` creates."""

import os
import re
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

PROGRAMS = ["unshare", "ip", "munged", "slurmctld", "slurmd", "sbatch"]
# Slurm listens on every address and reads /etc/slurm. The shell reaps orphans, and all processes end with it.
UNSHARE_COMMAND = [
    *["unshare", "--net", "--mount", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"],
    *["bash", "-c", '"$@"; exit', "init"],
]
CORE_COUNT = 4

_CONFIGURATION = {
    "slurm.conf": """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
TaskProlog=/etc/slurm/prolog
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
MinJobAge=86400
SchedulerParameters=batch_sched_delay=0
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs={cores} RealMemory=32000 Gres=gpu:fake:2
PartitionName=cpu Nodes=localhost Default=YES
PartitionName=gpu Nodes=localhost
""",
    "gres.conf": "Name=gpu Type=fake File=/dev/null\nName=gpu Type=fake File=/dev/zero\n",
    "cgroup.conf": "CgroupPlugin=cgroup/v1\n",
    # Records what each job sees, and fails the first job of one rule.
    "prolog": """\
#!/bin/sh
env | grep -E '^(CUDA_VISIBLE_DEVICES|HF_HUB_OFFLINE)=' >{directory}/$SLURM_JOB_ID.env
if scontrol show job $SLURM_JOB_ID | grep -q Comment=rule_{failing_rule}_; then
  ! mkdir {directory}/failed 2>/dev/null
fi
""",
}


@dataclass(frozen=True)
class Job:
    fields: dict[str, str]  # as `scontrol show job` has them
    environment: dict[str, str]
    rules: list[str]  # one entry for each Snakemake job that finished in it

    @property
    def gpus(self):
        request = self.fields.get("TresPerJob", "") + self.fields.get("TresPerNode", "")
        return sum(map(int, re.findall(r"gpu[:=](\d+)", request)))


def enter_namespaces():
    socket.sethostname("localhost")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # With 127.0.0.1 alone, the resolver assumes that IPv4 is unavailable.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)


@contextmanager
def start_slurm(directory, *, failing_rule):
    if [name for _, name in socket.if_nameindex() if _is_interface_up(name)] != ["lo"] or os.getppid() != 1:
        raise RuntimeError("Slurm may only be started inside private namespaces.")
    (directory / "etc").mkdir(parents=True)
    for name, text in _CONFIGURATION.items():
        (directory / "etc" / name).write_text(
            text.format(directory=directory, cores=CORE_COUNT, failing_rule=failing_rule)
        )
    (directory / "etc/prolog").chmod(0o755)
    # SLURM_CONF is insufficient: it is not passed to the `srun` inside a job.
    subprocess.run(["mount", "--bind", directory / "etc", "/etc/slurm"], check=True)
    key = directory / "munge.key"
    key.touch(0o600)
    key.write_bytes(os.urandom(128))
    munge_options = [f"--{name}={directory}/munge.{name}" for name in ("socket", "pid-file", "seed-file")]
    with ExitStack() as daemons:
        daemons.enter_context(
            _start_daemon(directory, "munged", "-F", "--force", f"--key-file={key}", *munge_options)
        )
        _wait_until((directory / "munge.socket").exists, directory)
        daemons.enter_context(_start_daemon(directory, "slurmctld", "-D"))
        daemons.enter_context(_start_daemon(directory, "slurmd", "-D"))
        _wait_until(
            lambda: _capture_output("sinfo", "--noheader", "--format=%T").strip() == "idle", directory
        )
        daemons.callback(subprocess.run, ["scancel", "--me"])
        yield


def list_submitted_jobs(directory):
    jobs = []
    for record in _capture_output("scontrol", "show", "job").strip().split("\n\n"):
        fields = dict(re.findall(r"(?<!\S)([\w/:]+)=(\S*)", record))
        variables = (directory / f"{fields['JobId']}.env").read_text().split()
        log = Path(re.search(r"StdOut=(.*)", record)[1]).read_text()
        finished = dict(re.findall(r"^Finished jobid: (\d+) \(Rule: (\w+)\)", log, re.MULTILINE))
        jobs.append(Job(fields, dict(entry.split("=") for entry in variables), list(finished.values())))
    return jobs


@contextmanager
def _start_daemon(directory, *command):
    with (directory / f"{command[0]}.log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
    try:
        yield
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()


def _is_interface_up(interface):
    return bool(_capture_output("ip", "link", "show", "dev", interface, "up"))


def _capture_output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def _wait_until(predicate, directory):
    deadline = time.monotonic() + 60
    while not predicate():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Slurm did not start. Its logs are in {directory}.")
        time.sleep(0.2)
