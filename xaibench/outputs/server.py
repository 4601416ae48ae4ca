"""Where MLflow's store is, and the server that shows it."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
import webbrowser
from contextlib import closing
from pathlib import Path

from xaibench.errors import InputError

UI_PORT = 5000
UI_ADDRESS = f"http://127.0.0.1:{UI_PORT}"


def tracking_uri(out: Path) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{out.resolve().as_posix()}/mlflow.db"


def follow_move(out: Path) -> None:
    """MLflow stores absolute paths to artifacts: point them at where the embedded store lies now."""
    if os.environ.get("MLFLOW_TRACKING_URI") or not (out / "mlflow.db").is_file():
        return
    here = artifact_uri(out)
    with closing(sqlite3.connect(out / "mlflow.db")) as store, store:
        for (before,) in store.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall():
            if before != here and before.endswith("/mlartifacts"):
                for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                    store.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (before, here))


def artifact_uri(out: Path) -> str:
    return (out / "mlartifacts").resolve().as_uri()


def quiet_mlflow() -> None:
    """Call before importing MLflow: its telemetry is on unless someone says otherwise."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")


def serve(out: Path, port: int) -> int:
    """Run MLflow's server, on the loopback address only, until it is stopped. Returns its exit status."""
    if tracking_uri(out).startswith("http"):
        print("MLFLOW_TRACKING_URI names a server, which has its own UI.")
        webbrowser.open(tracking_uri(out))
        return 0
    if _is_listening(port):
        raise InputError(f"port {port} is in use; choose another with --port")
    if not os.environ.get("MLFLOW_TRACKING_URI") and not (out / "mlflow.db").is_file():
        raise InputError(f"there is no {out / 'mlflow.db'}: run a suite first, or pass the run's --out")
    quiet_mlflow()
    follow_move(out)
    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")  # GenAI workers, a gigabyte of them
    store = ["--backend-store-uri", tracking_uri(out), "--no-serve-artifacts"]
    store += ["--default-artifact-root", artifact_uri(out)]
    address = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    # Stopping this process must stop the server too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with subprocess.Popen([sys.executable, "-m", "mlflow", "server", *store, *address]) as server:
        try:
            while server.poll() is None and not _is_listening(port):
                time.sleep(0.2)
            if server.poll() is None:
                page = f"http://127.0.0.1:{port}/#/experiments?workflowType=machine_learning"
                print(f"MLflow is at {page} (Ctrl-C stops it)", flush=True)
                webbrowser.open(page)
            return server.wait()
        except KeyboardInterrupt:
            server.terminate()
            return 0


def _is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
