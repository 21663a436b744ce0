"""A model of 11 million parameters on Fabric, with an S3 store: each round's time and each process's peak memory.

It needs Linux, a bucket, and the AWS settings for it.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from consortium import ORGANISATIONS, consortium, joined, until
from timed_task import write_task

from fedtally.plan import plan_file


def peak(pid: int) -> float:
    """The most that a running process has had in memory, in GB, its libraries included."""
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e9 if found else 0


def loopback() -> float:
    """How many GB all of this machine's processes have sent each other."""
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", help="the bucket's address")
    parser.add_argument("--hidden", type=int, nargs="+", default=[3300, 2560], help="these give 11,066,670 parameters")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, peaks, reached = Path(scratch), {}, {}
        file = write_task(folder, len(ORGANISATIONS), 320, options.hidden, options.rounds)
        file.write_text("store = true\n" + file.read_text())
        files = {f"member{number}": f"member{number}.npz" for number in range(len(ORGANISATIONS))}
        with consortium(folder, options.store) as (network, client, nodes):
            client.publish(file)
            with joined(folder, client, "timed", files, nodes) as members:
                start, sent, stage = time.monotonic(), loopback(), None
                while not (task := until(lambda: client.channel.state.task("timed"), [])).ended:
                    running = {f"node {each.log.stem}": each.process.pid for each in nodes}
                    running |= {each.log.stem: each.process.pid for each in members}
                    running |= {each.name: each.pid for each in network.status()}
                    for name, pid in running.items():
                        if (now := peak(pid)) > peaks.get(name, 0):
                            peaks[name], reached[name] = now, f"{task.stage}, {task.phase} {task.subject or ''}".strip()
                    if stage != (stage := task.stage):
                        print(
                            f"{time.monotonic() - start:5.0f} s, {loopback() - sent:5.1f} GB sent: {stage}", flush=True
                        )
                    time.sleep(1)
                print(f"{time.monotonic() - start:5.0f} s, {loopback() - sent:5.1f} GB sent: {task.phase}")
            peaks |= {f"node {each.log.stem}": peak(each.process.pid) for each in nodes}
            summary = client.summary("timed")
            assert (summary.note, summary.failed_rounds, summary.incidents) == (None, {}, []), summary
            client.export(folder / "ledger")
        for name, gigabytes in peaks.items():
            print(f"{name} peaks at {gigabytes:.2f} GB ({reached[name]})")
        print("payouts:", {name: member.payout for name, member in summary.members.items()})
        print(f"a ledger of {(folder / 'ledger').stat().st_size / 1e6:,.0f} MB")
        print(f"{plan_file(file, ORGANISATIONS).ledger_bytes / 1e6:,.0f} MB planned for the store")

        start, most = time.monotonic(), 0.0
        audit = subprocess.Popen(
            [sys.executable, "-m", "fedtally", "audit", folder / "ledger", "--store", options.store]
        )
        while audit.poll() is None:
            most = max(most, peak(audit.pid))
            time.sleep(0.2)
        print(
            f"the audit exits {audit.returncode} after {time.monotonic() - start:.0f} s, with {most:.2f} GB at the peak"
        )


if __name__ == "__main__":
    main()
