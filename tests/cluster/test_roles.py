"""Credentials by role, and the standard gRPC services, through gRPC's own Python client."""

import grpc
import yaml

from support.programs import ROOT, run, wait_until


def grant(cluster, name, role):
    cluster.jobctl("grant", name, cluster.folder / name, "--role", role)
    return cluster.folder / name


def channel_with(config):
    credentials = yaml.safe_load(config.read_text())
    tls = grpc.ssl_channel_credentials(credentials["authority"].encode())
    options = [
        ("grpc.ssl_target_name_override", "coordinator.muster"),
        ("grpc.enable_http_proxy", 0),
    ]
    return grpc.secure_channel(credentials["address"], tls, options), [
        ("authorization", "Bearer " + credentials["token"])
    ]


def code_of(config, method, streams=False):
    channel, metadata = channel_with(config)
    with channel:
        try:
            if streams:
                list(
                    channel.stream_stream(f"/muster.v1.{method}")(
                        iter([b""]), metadata=metadata, timeout=30
                    )
                )
            else:
                channel.unary_unary(f"/muster.v1.{method}")(b"", metadata=metadata, timeout=30)
        except grpc.RpcError as error:
            return error.code()
    return grpc.StatusCode.OK


def test_each_role_has_exactly_its_calls(cluster):
    looks = "GetJob ListJobs ListEvents ListLogs ListMetrics ListNodes ListOwners GetCluster"
    steers = "Submit Cancel Pause Resume Prioritize Delete Restore MeasureLink"
    runs = "Clean Drain Forget SetLimits ListCredentials IssueCredential RevokeCredential"
    allowed = {f"Coordinator/{name}": {"viewer", "user", "operator"} for name in looks.split()}
    allowed |= {f"Coordinator/{name}": {"user", "operator"} for name in steers.split()}
    allowed |= {f"Coordinator/{name}": {"operator"} for name in runs.split()}
    assert len(allowed) == (ROOT / "proto/api.proto").read_text().count("  rpc ")
    writers = {"user", "operator", "worker"}
    allowed |= {"Blobs/Get": writers | {"viewer"}, "Blobs/Stat": writers, "Blobs/Put": writers}
    allowed |= {"Workers/Connect": {"worker"}}
    files = {role: grant(cluster, role, role) for role in ("viewer", "user", "operator", "worker")}
    refusals = (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.UNAUTHENTICATED)
    assert {
        method: {
            role
            for role, file in files.items()
            if code_of(file, method, streams="Coordinator" not in method) not in refusals
        }
        for method in allowed
    } == allowed


def test_a_revoked_credential_is_refused_at_once_and_after_a_restart(cluster, long_job):
    viewer, laptop = grant(cluster, "guest", "viewer"), grant(cluster, "desk", "worker")
    assert viewer.stat().st_mode & 0o777 == 0o600
    assert (
        cluster.jobctl(
            "grant", "guest", cluster.folder / "x", "--role", "operator", check=False
        ).returncode
        == 1
    )
    assert [each["name"] for each in cluster.json("credentials")] == [
        "client",
        "desk",
        "guest",
        "join",
    ]
    cluster.start_worker("a", join=laptop)
    cluster.await_node("a", "READY")
    job = long_job.start(cluster, workers="bc")
    assert "tiny" in run("jobctl", "--config", viewer, "list").stdout
    assert "viewer's" in run("jobctl", "--config", viewer, "cancel", job, check=False).stderr

    for name in ("guest", "desk"):
        cluster.jobctl("revoke", name)
    assert cluster.processes["a"].wait(timeout=60) == 1
    long_job.assert_ends_unharmed(cluster, job, restarts=1)
    assert "problem  b to c" not in cluster.jobctl("doctor", check=False).stdout
    (old := cluster.folder / "old").write_text(cluster.config.read_text())
    cluster.jobctl("revoke", "client")
    cluster.kill("coordinator")
    cluster.start_coordinator()
    for config in (viewer, old):
        assert "revoked" in run("jobctl", "--config", config, "list", check=False).stderr
    assert (
        yaml.safe_load(viewer.read_text())["token"]
        not in cluster.config.with_name("identity.json").read_text()
    )


def test_a_flood_of_calls_is_refused_and_harms_no_one_else(cluster, tiny):
    cluster.stop("coordinator")
    cluster.start_coordinator("--max-calls", 10)
    channel, metadata = channel_with(grant(cluster, "script", "viewer"))
    call = channel.unary_unary("/muster.v1.Coordinator/ListNodes")

    def flood():
        calls = [call.future(b"", metadata=metadata) for _ in range(200)]
        return any("slow down" in each.details() for each in calls)

    with channel:
        wait_until(flood, "a call is refused")
    # jobctl itself slows down, however many calls a command takes.
    assert (
        len(
            cluster.jobctl(
                "submit", tiny.file, "--sweep", "train.seed=1,2,3,4,5,6,7,8"
            ).stdout.split()
        )
        == 8
    )


def test_health_and_reflection_answer(cluster):
    channel, _ = channel_with(cluster.config)
    with channel:
        serving, list_services = b"\x08\x01", b"\x3a\x00"
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == serving
        reflect = channel.stream_stream("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")
        assert b"muster.v1.Coordinator" in next(reflect(iter([list_services])))
