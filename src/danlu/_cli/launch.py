"""`danlu launch`: start the ranks of a job, give each its cores, and end them all when one fails."""

from __future__ import annotations

import os
import shlex
import socket
import sys
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click

import danlu
from danlu._cli.run import STARTUP
from danlu._cli.supervision import Member, core_shares, supervise

_FORWARDED = ("PYTHONPATH", "OMP_NUM_THREADS", "DANLU_", "UCX_", "FI_", "MPIR_CVAR_")  # to the other machines
_OF_OTHER_LAUNCHERS = ("PMI_", "PMIX_", "OMPI_COMM_", "MPI_LOCAL")
_ATTEMPT, _RUN = "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_RUN_ID"


@dataclass(frozen=True)
class Launch:
    program: Sequence[str]  # the arguments of `python`, up to the script's own
    ranks: int  # on each machine
    address: str
    port: int | None
    passes_rank: bool  # as the argument --local-rank, after the script
    arguments: Sequence[str]

    def on_this_machine(self, machines: int, machine: int, common: dict[str, str], notes: Path) -> list[Member]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_OF_OTHER_LAUNCHERS)}
        settings = {
            "MASTER_ADDR": self.address,
            "MASTER_PORT": self.port or (_free_port() if machines == 1 else 29500),
            "WORLD_SIZE": machines * self.ranks,
            "LOCAL_WORLD_SIZE": self.ranks,
            "GROUP_RANK": machine,
            "GROUP_WORLD_SIZE": machines,
            "ROLE_NAME": "default",
            "ROLE_WORLD_SIZE": machines * self.ranks,
            "DANLU_LAUNCH_NOTES": notes,
            "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or max(1, danlu.get_num_threads() // self.ranks),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")])),
        }
        members = []
        for local, cores in enumerate(core_shares(self.ranks)):
            rank = machine * self.ranks + local
            errors = notes / f"{rank}.json"
            own = settings | {"RANK": rank, "ROLE_RANK": rank, "LOCAL_RANK": local, "TORCHELASTIC_ERROR_FILE": errors}
            environment = inherited | common | {name: str(value) for name, value in own.items()}
            command = [
                sys.executable,
                "-u",
                *self.program,
                *[f"--local-rank={local}"] * self.passes_rank,
                *self.arguments,
            ]
            members.append(Member(f"rank {rank}", command, environment, cores, notes=errors))
        return members

    def on_hosts(self, hosts: Sequence[str], common: dict[str, str]) -> list[Member]:
        """A `danlu launch` on each host, which ends its ranks when its input closes."""
        port = self.port or (_free_port() if _is_here(hosts[0]) else 29500)
        variables = {name: value for name, value in os.environ.items() if name.startswith(_FORWARDED)} | common
        members = []
        for number, host in enumerate(hosts):
            options = f"--supervised -n {self.ranks} --nnodes {len(hosts)} --node-rank {number} --master-port {port}"
            command = [sys.executable, "-m", "danlu", "launch", *options.split(), "--master-addr", self.address]
            command += [*["--pass-local-rank"] * self.passes_rank, *self.program, *self.arguments]
            if not _is_here(host):
                remote = shlex.join(["env", *(f"{name}={value}" for name, value in variables.items()), *command])
                command = ["ssh", "-o", "BatchMode=yes", host, f"cd {shlex.quote(os.getcwd())} && exec {remote}"]
            name = f"{host} (ranks {number * self.ranks} to {(number + 1) * self.ranks - 1})"
            members.append(Member(name, command, os.environ | common, on_lifeline=True))
        return members


def _is_here(host: str) -> bool:
    return host in ("localhost", "127.0.0.1", socket.gethostname())


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _spellings(name: str) -> tuple[str, str]:
    return f"--{name}", f"--{name.replace('-', '_')}"


def _host_list(context: click.Context, option: click.Parameter, text: str | None) -> list[str]:
    hosts = [] if text is None else [host.strip() for host in text.split(",")]
    if any(not host or host.startswith("-") or len(host.split()) > 1 for host in hosts):
        raise click.BadParameter(f"expected names with commas between them, such as node1,node2, but got {text!r}.")
    return hosts


def _rank_count(context: click.Context, option: click.Parameter, text: str) -> int:
    if text in ("gpu", "auto") and (gpus := danlu.cuda.device_count()):
        return gpus
    if text in ("cpu", "auto"):
        return len(core_shares(1)[0]) or os.cpu_count() or 1
    if not text.isdecimal() or not int(text):
        found = "there is no GPU" if text == "gpu" else f"got {text!r}"
        raise click.BadParameter(f"expected a positive number, cpu, gpu or auto, but {found}.")
    return int(text)


def _machine_count(context: click.Context, option: click.Parameter, text: str) -> int:
    counts = set(text.split(":"))
    if len(counts) > 1 or not (count := counts.pop()).isdecimal() or not int(count):
        raise click.BadParameter(f"expected a positive number, as a job cannot change its size, but got {text!r}.")
    return int(count)


def _endpoint(context: click.Context, option: click.Parameter, text: str | None) -> tuple[str | None, int | None]:
    host, _, port = (text or "").partition(":")
    if port and not (port.isdecimal() and int(port) < 65536):
        raise click.BadParameter(f"expected HOST or HOST:PORT, but got {text!r}.")
    return host or None, int(port or 0) or None


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "-n",
    *_spellings("nproc-per-node"),
    "ranks",
    metavar="N",
    default="1",
    callback=_rank_count,
    help="Ranks per machine, or one for each cpu or gpu.",
)
@click.option("--hosts", metavar="A,B,...", callback=_host_list, help="Machines to reach by ssh, with the same paths.")
@click.option(
    "--nnodes",
    metavar="N",
    default="1",
    callback=_machine_count,
    help="Without --hosts: how many machines run this command.",
)
@click.option(
    *_spellings("node-rank"), type=click.IntRange(0), help="Which of those this one is; under Slurm, its node."
)
@click.option(*_spellings("master-addr"), metavar="HOST", help="Where the others reach the first machine.")
@click.option(*_spellings("master-port"), type=click.IntRange(1, 65535), help="By default a free one, or 29500.")
@click.option(*_spellings("rdzv-endpoint"), metavar="HOST[:PORT]", callback=_endpoint, help="Both of those in one.")
@click.option(
    *_spellings("rdzv-backend"),
    type=click.Choice(["static", "c10d"]),
    default="static",
    help="With c10d, the machine's number has no default.",
)
@click.option(*_spellings("rdzv-id"), metavar="NAME", help="The job's name, for TORCHELASTIC_RUN_ID.")
@click.option("--standalone", is_flag=True, help="This machine alone, which is the default.")
@click.option(
    *_spellings("max-restarts"), type=click.IntRange(0), default=0, help="Start again after so many failures."
)
@click.option("-m", "--module", is_flag=True, help="SCRIPT is the name of a module.")
@click.option("--pass-local-rank", is_flag=True, hidden=True)
@click.option(*_spellings("use-env"), is_flag=True, hidden=True)
@click.option("--supervised", is_flag=True, hidden=True)
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def launch(
    ranks: int,
    hosts: list[str],
    nnodes: int,
    node_rank: int | None,
    master_addr: str | None,
    master_port: int | None,
    rdzv_endpoint: tuple[str | None, int | None],
    rdzv_backend: str,
    rdzv_id: str | None,
    standalone: bool,
    max_restarts: int,
    module: bool,
    pass_local_rank: bool,
    use_env: bool,
    supervised: bool,
    script: str,
    arguments: tuple[str, ...],
) -> None:
    """Run a program in several processes, as torchrun does.

    In the program `torch` is danlu, as under `danlu run`. If a rank fails, all are stopped. With --max-restarts they
    are then started again, and a program that loads its last checkpoint goes on from there.
    """
    if not module and not Path(script).exists():
        raise click.UsageError(f"there is no script {script!r}. To run a module, put -m before it.")
    if sum((bool(hosts), nnodes > 1, standalone)) > 1:
        raise click.UsageError("give only one of --hosts, --nnodes and --standalone.")
    master_addr, master_port = rdzv_endpoint[0] or master_addr, rdzv_endpoint[1] or master_port
    if node_rank is None:
        by_slurm = os.environ.get("SLURM_NODEID", "") if nnodes > 1 else "0"
        if not by_slurm.isdecimal() and rdzv_backend == "c10d":
            raise click.UsageError("machines are not numbered as they arrive. Give each its --node-rank.")
        node_rank = int(by_slurm) if by_slurm.isdecimal() else 0
    if node_rank >= nnodes:
        raise click.UsageError(f"--node-rank counts from 0, so it must be below --nnodes ({nnodes}).")
    if nnodes > 1 and master_addr is None:
        raise click.UsageError("--nnodes needs --master-addr, the name or address of the machine with --node-rank 0.")
    first = hosts[0].rpartition("@")[2] if hosts else "127.0.0.1"
    if _is_here(first):
        first = "127.0.0.1" if all(map(_is_here, hosts)) else socket.gethostname()
    program, passes_rank = [*["-m"] * module, script], pass_local_rank and not use_env
    job = Launch(program, ranks, master_addr or first, master_port, passes_rank, arguments)
    run_id = rdzv_id or uuid.uuid4().hex
    for attempt in range(max_restarts + 1):
        common = {_ATTEMPT: str(attempt), _RUN: run_id, "TORCHELASTIC_MAX_RESTARTS": str(max_restarts)}
        if supervised:
            common = {name: os.environ.get(name, value) for name, value in common.items()}
        try:
            with tempfile.TemporaryDirectory(prefix="danlu-launch-") as notes:
                members = (
                    job.on_hosts(hosts, common)
                    if hosts
                    else job.on_this_machine(nnodes, node_rank, common, Path(notes))
                )
                outcome = supervise(members, until_input_closes=supervised)
        except FileNotFoundError as error:
            raise click.ClickException(f"cannot start {error.filename!r}: it is not installed.") from None
        for line in outcome.report:
            click.echo(f"danlu launch: {line}", err=True)
        if not outcome.code or outcome.interrupted or attempt == max_restarts:
            sys.exit(outcome.code)
        click.echo(f"danlu launch: starting again ({attempt + 1} of {max_restarts}).", err=True)
