"""The ways to start a job, and the ways in which one ends."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import pytest
from support.ranks import LAUNCH, run, script

import danlu.distributed as dist
from danlu.distributed._mpi import process_mapping
from danlu.multiprocessing import ProcessExitedException, start_processes

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent)

TRAINING = """
    import os
    import torch
    import torch.distributed as dist

    def train(rank, size):
        torch.manual_seed(0)
        alone, x = torch.nn.Linear(500, 400), torch.randn(4, 500)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(500, 400))
        alone.load_state_dict(model.module.state_dict())
        for net, batch in ((alone, x), (model, x[rank::size])):
            net(batch).square().mean().backward()
        torch.testing.assert_close(model.module.weight.grad, alone.weight.grad)
        os.write(1, f"rank {dist.get_rank()} of {dist.get_world_size()} has trained\\n".encode())
"""
UNDER_A_LAUNCHER = f"""{TRAINING}
    rank, size, local = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
    dist.init_process_group("nccl")
    train(rank, size)
"""


def trained(output, size):
    return [output.count(f"rank {rank} of {size} has trained") for rank in range(size)]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def until(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.mark.skipif(MPIEXEC is None, reason="needs MPICH's launcher")
def test_mpiexec_starts_a_script_that_was_written_for_torchrun(tmp_path):
    code, output = run(MPIEXEC, "-n", 2, sys.executable, "-m", "danlu", "run", script(tmp_path, UNDER_A_LAUNCHER))
    assert (code, trained(output, 2)) == (0, [1, 1]), output


def test_a_script_starts_its_own_ranks_with_any_init_method(tmp_path):
    source = f"""{TRAINING}
    import torch.multiprocessing as mp

    def main(rank, method):
        if method == "store":
            store = dist.TCPStore("127.0.0.1", {free_port()}, 2, rank == 0)
            dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
        else:
            dist.init_process_group("gloo", method, rank=rank, world_size=2)
        train(rank, 2)
        dist.destroy_process_group()

    if __name__ == "__main__":
        os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="{(port := free_port())}")
        mp.spawn(main, ("env://",), nprocs=2)
        open("stale", "w").write('danlu store 1\\n{{"danlu/address": "[\\\\"localhost\\\\", {free_port()}]"}}')
        for method in ("tcp://127.0.0.1:{port}", "file://{tmp_path}/new", "file://{tmp_path}/stale", "store"):
            ranks = [mp.get_context("fork").Process(target=main, args=(rank, method)) for rank in (1, 0)]
            [process.start() for process in ranks], [process.join() for process in ranks]
        (child := mp.get_context("fork").Process(target=main, args=(0, "env://"))).start()
        main(1, "env://")
        child.join()
    """
    code, output = run(sys.executable, "-m", "danlu", "run", script(tmp_path, source), cwd=tmp_path)
    assert (code, trained(output, 2), "Error" in output) == (0, [6, 6], False), output
    assert not (tmp_path / "new").exists()


def test_the_others_name_a_rank_that_dies_raises_or_runs_out_of_batches(tmp_path):
    source = f"""
    import multiprocessing, os, signal
    import danlu, danlu.distributed as dist, danlu.multiprocessing

    def main(rank, victim, fate):
        dist.init_process_group(init_method="tcp://127.0.0.1:{free_port()}", rank=rank, world_size=2)
        dist.barrier()
        if rank == victim:
            return eval(fate)
        try:
            dist.recv(danlu.ones(1)) if fate == "0" else dist.all_reduce(danlu.ones(1))
        except dist.DistError as error:
            print(error)

    fork = multiprocessing.get_context("fork")
    for victim, fate in [(0, "os.kill(os.getpid(), 9)"), (1, "os._exit(0)"), (1, "1 / 0"), (0, "None"), (1, "0")]:
        ranks = [fork.Process(target=main, args=(rank, victim, fate)) for rank in range(2)]
        [process.start() for process in ranks], [process.join() for process in ranks]
    danlu.multiprocessing.start_processes(main, (1, "[][0]"), 2, start_method="fork")
    """
    _, output = run(sys.executable, "-u", script(tmp_path, source))
    waits = "waits in all_reduce (SUM) of 1 elements of torch.float32, but"
    for message in (
        f"rank 1 {waits} rank 0 has died.",
        f"rank 0 {waits} rank 1 has died.",
        f"rank 0 {waits} rank 1 has raised ZeroDivisionError: division by zero.",
        f"rank 1 {waits} rank 0 left without taking part. If a rank runs out of batches",
        "rank 0 waits in recv from any rank of 1 elements of torch.float32, but rank 1 left",
        "spawn: process 1 raised",
    ):
        assert message in output, output


def test_launch_starts_again_from_the_last_checkpoint(tmp_path):
    source = """
    import os
    import torch, torch.distributed as dist, torch.distributed.checkpoint as checkpoint

    dist.init_process_group()
    state = {"step": 0, "total": torch.zeros(())}
    if os.path.exists("saved/index.json"):
        checkpoint.load(state, checkpoint_id="saved")
    for step in range(state["step"], 4):
        if (step, dist.get_rank(), os.environ["TORCHELASTIC_RESTART_COUNT"]) == (2, 1, "0"):
            os.kill(os.getpid(), 9)
        dist.all_reduce(one := torch.ones(()))
        state = {"step": step + 1, "total": state["total"] + one}
        checkpoint.save(state, checkpoint_id="saved")
        print(f"step {step} gives {state['total']:g}\\n" * (dist.get_rank() == 0), end="")
    """
    code, output = run(*LAUNCH, "--nproc_per_node=2", "--max-restarts", 1, script(tmp_path, source), cwd=tmp_path)
    assert code == 0 and "rank 1 was killed by SIGKILL" in output, output
    assert [line for line in output.splitlines() if line.startswith("step")][-2:] == [
        "step 2 gives 6",
        "step 3 gives 8",
    ]
    assert output.count("step 0") == 1


@pytest.mark.parametrize("absent", [0, 1])
def test_a_rank_that_ends_before_it_joins_is_named(tmp_path, absent):
    source = f"""
    import os
    if os.environ["ROLE_RANK"] != "{absent}":
        import torch.distributed as dist
        from torch.distributed.elastic.multiprocessing.errors import record
        record(dist.init_process_group)()
    """
    options = "--nnodes=1:1", "--rdzv_backend=c10d", "--rdzv_endpoint=localhost:0", "--nproc_per_node=2"
    code, output = run(*LAUNCH, *options, script(tmp_path, source))
    cause = f"DistBackendError: the group cannot form: rank {absent} ended without joining."
    assert code == 1 and f"launch: rank {1 - absent} ended with exit code 1 ({cause})" in output, output


def test_the_older_launcher_gives_a_script_its_rank_as_an_argument(tmp_path):
    program = script(tmp_path, "import os, sys; print(sys.argv[1:], os.environ['TORCHELASTIC_RUN_ID'])")
    command = "-m", "danlu.distributed.launch", "--rdzv-id=job", program, "-x"
    assert run(sys.executable, *command) == (0, "['--local-rank=0', '-x'] job\n")


def test_spawn_sees_the_end_of_a_process_whose_child_lives_on():
    def die(_, waiting, release):
        if not os.fork():
            os.close(release)
            os.read(waiting, 1)
        os._exit(3)

    pipe = os.pipe()
    try:
        with pytest.raises(ProcessExitedException, match="exit code 3"):
            context = start_processes(die, pipe, join=False, start_method="fork")
            context.join(timeout=30)
    finally:
        list(map(os.close, pipe))


SLEEPER = """
    import os, subprocess, sys, time
    child = subprocess.Popen(["sleep", "100"] if sys.argv[1] != "kill" else ["true"])
    cores = len(os.sched_getaffinity(0))
    open(f"{os.environ['RANK']}.tmp", "w").write(f"{os.getpid()} {child.pid} {cores} {os.environ['OMP_NUM_THREADS']}")
    os.rename(f"{os.environ['RANK']}.tmp", f"{os.environ['RANK']}.ids")
    while sys.argv[1] != "fail" or os.environ["RANK"] == "0" or not os.path.exists("0.ids"):
        time.sleep(0.05)
    sys.exit(7)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="looks at /proc")
@pytest.mark.parametrize(("fate", "code"), [("fail", 7), ("interrupt", 130), ("kill", -9)])
def test_launch_shares_out_the_cores_and_leaves_no_process_behind(tmp_path, fate, code):
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    command = [*LAUNCH, "-n", "2", script(tmp_path, SLEEPER), fate]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True) as launcher:
        assert until(lambda: len(list(tmp_path.glob("*.ids"))) == 2)
        if fate != "fail":
            launcher.send_signal(signal.SIGKILL if fate == "kill" else signal.SIGINT)
        try:
            errors = launcher.communicate(timeout=60)[1]
        finally:
            launcher.kill()
    assert launcher.returncode == code and (fate != "fail" or "rank 1 ended with exit code 7" in errors)
    for path in tmp_path.glob("*.ids"):
        *pids, cores, threads = map(int, path.read_text().split())
        assert until(lambda pids=pids: not any(map(alive, pids)))
        assert threads <= cores == max(1, len(os.sched_getaffinity(0)) // 2)


def test_launch_reaches_other_hosts_by_ssh_and_keeps_the_arguments_as_they_are(tmp_path):
    (tmp_path / "ssh").write_text('#!/bin/sh\nshift 2; echo "ssh to $1"; cd /; exec sh -c "$2"\n')
    (tmp_path / "ssh").chmod(0o755)
    script(
        tmp_path, f"{UNDER_A_LAUNCHER}\n    import sys; assert sys.argv[1:] == ['a $b; c', '-n', '--'] and not local"
    )
    arguments = "--hosts", "localhost,other", "--master-addr", "127.0.0.1", "program.py", "a $b; c", "-n", "--"
    code, output = run(*LAUNCH, *arguments, cwd=tmp_path, PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert (code, trained(output, 2), output.count("ssh to other")) == (0, [1, 1], 1), output


NETWORK = """
    set -e
    unshare --net sleep 200 & far=$!
    trap 'kill $far' EXIT
    while [ "$(readlink /proc/$far/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do sleep 0.01; done
    ip link add near type veth peer name far netns $far
    ip link set lo up; ip address add 10.0.0.1/24 dev near; ip link set near up
    nsenter --target $far --net sh -c 'ip link set lo up; ip address add 10.0.0.2/24 dev far; ip link set far up'
    mount -t sysfs sysfs /sys
    # The kernel may take a second to mark a link as running, and UCX passes over one that is not.
    until ip link show near | grep -q 'state UP' && nsenter --target $far --net ip link show far | grep -q 'state UP'
    do sleep 0.05; done
    echo wired
    nsenter --target $far --net unshare --mount \\
        sh -c 'mount -t sysfs sysfs /sys; exec "$@" --node-rank 1 program.py' sh "$@" & second=$!
    "$@" --node-rank 0 program.py
    wait $second
    echo "received $(cat /sys/class/net/near/statistics/rx_bytes)"
"""


def test_two_network_namespaces_train_together(tmp_path):
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("needs util-linux and iproute2")
    script(tmp_path, UNDER_A_LAUNCHER)
    apart = "unshare", "--map-root-user", "--net", "--mount", "sh", "-c", NETWORK, "sh"
    code, output = run(*apart, *LAUNCH, "--nnodes", 2, "--master-addr", "10.0.0.1", cwd=tmp_path, UCX_TLS="tcp,self")
    if "wired" not in output:
        pytest.skip(f"may not make network namespaces: {output}")
    assert (code, trained(output, 2)) == (0, [1, 1]), output
    assert int(output.split()[-1]) > 500 * 400 * 4  # the gradients have crossed the wire


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({}, ValueError, "danlu launch -n 2"),
        ({"rank": 0, "world_size": 2}, ValueError, "MASTER_ADDR and MASTER_PORT"),
        ({"rank": 2, "world_size": 2}, ValueError, "rank 2 is not among 2"),
        ({"backend": "smoke"}, ValueError, "no backend 'smoke'"),
        ({"timeout": 5}, TypeError, "timedelta"),
        ({"init_method": "udp://a:1?rank=0&world_size=2"}, ValueError, "must begin with env://"),
        ({"init_method": "tcp://127.0.0.1?rank=0&world_size=2"}, ValueError, "lacks a host or a port"),
        ({"init_method": "tcp://127.0.0.1:{taken}?rank=0&world_size=2"}, dist.DistNetworkError, "Choose another port"),
        ({"init_method": "tcp://127.0.0.1:{free}?rank=0&world_size=3"}, dist.DistError, "ranks 1, 2 did not join"),
        ({"init_method": "tcp://127.0.0.1:{free}?rank=1&world_size=2"}, dist.DistNetworkError, "found no rank 0"),
    ],
)
def test_a_group_that_cannot_form_says_why(arguments, error, text):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(error, match=text):
        method = arguments.get("init_method", "env://").format(taken=taken.getsockname()[1], free=free_port())
        dist.init_process_group(**{"timeout": timedelta(seconds=0.1)} | arguments | {"init_method": method})
    assert not dist.is_initialized()
    with pytest.raises(ValueError, match="Call init_process_group first"):
        dist.get_rank()


def test_machines_are_described_to_mpi_in_runs():
    assert process_mapping("aabbccda") == "(vector,(0,3,2),(3,1,1),(0,1,1))"


@pytest.mark.parametrize("kind", ["TCPStore", "FileStore", "PrefixStore"])
def test_stores_keep_bytes_counters_and_promises(kind, tmp_path):
    store = {
        "TCPStore": lambda: dist.TCPStore("127.0.0.1", 0, 1, True),
        "FileStore": lambda: dist.FileStore(tmp_path / "store"),
        "PrefixStore": lambda: dist.PrefixStore("job", dist.HashStore()),
    }[kind]()
    store.multi_set(["a", "é"], [bytes(range(256)), "炉\n"])
    store.append("é", "!")
    assert store.multi_get(["a", "é"]) == [bytes(range(256)), "炉\n!".encode()]
    assert (store.add("n", 2), store.add("n", -5), store.get("n")) == (2, -3, b"-3")
    assert (store.compare_set("c", "", "x"), store.compare_set("c", "y", "z")) == (b"x", b"x")
    assert store.delete_key("a") and not store.check(["a", "n"]) and not store.delete_key("a")
    with pytest.raises(dist.DistStoreError, match=r"nobody has set \['a'\]"):
        store.wait(["a", "n"], timedelta(seconds=0.02))


def test_a_file_store_leaves_another_file_alone(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("keep me")
    with pytest.raises(dist.DistStoreError, match="something other than a store"):
        dist.FileStore(notes, 2)
    assert notes.read_text() == "keep me"
