"""Stores in a bucket. Every client is pointed at loopback, for its requests and its lookups."""

import json
import os
import traceback
from pathlib import Path

import pytest
from published import assert_holds, publish, write_store
from torch.utils.data import DataLoader

from multiled.datasets import DownloadError, Loader, download, get_dataset, info, verify

KEY, SECRET, VAL = "DUMMYKEY", "dummy-secret", list(range(32, 40))


@pytest.fixture(autouse=True)
def lookup(published, serve, monkeypatch):
    """Return the server that stands in for a cloud machine's metadata service."""
    pytest.importorskip("botocore")
    server = serve()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": published[0].address,
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": server.address,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": "config",
        "AWS_SHARED_CREDENTIALS_FILE": "credentials",
        "BOTO_CONFIG": "boto",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    return server


@pytest.fixture
def no_keys(lookup, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


@pytest.fixture
def bucket(lookup, monkeypatch):
    """Return boto3's client of a moto server that has the bucket ``lab``."""
    import botocore.session

    moto = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    endpoint = f"http://127.0.0.1:{moto.get_host_and_port()[1]}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    s3 = botocore.session.get_session().create_client("s3", "us-east-1", endpoint_url=endpoint)
    s3.create_bucket(Bucket="lab")
    yield s3
    s3.close()
    moto.stop()


def signers(server):
    """Return the keys that the requests so far were signed with; empty text for none."""
    signatures = (headers.get("Authorization", "") for _, headers in server.requests)
    return {one.partition("Credential=")[2].partition("/")[0] for one in signatures}


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # moto's own files
def test_a_store_in_moto(published, bucket, lookup):
    path, key = published[2], "week 1/a+b#c.h5"
    address = f"s3://lab/{key}"
    bucket.put_object(Bucket="lab", Key=key, Body=path.read_bytes())
    dataset = get_dataset(address, split="val", cache_size=0)
    assert_holds(Loader(dataset, 4), path, VAL)
    assert_holds(DataLoader(dataset, 4, num_workers=1, timeout=60), path, VAL)
    assert info(address)["fingerprints"] == info(path)["fingerprints"]
    assert verify(address, progress=False)
    assert download(address, "data", progress=False).read_bytes() == path.read_bytes()
    with pytest.raises(DownloadError, match="no such file"):
        info("s3://lab/missing.h5")
    bucket.put_object(Bucket="lab", Key=key, Body=write_store("other", seed=1).read_bytes())
    with pytest.raises(DownloadError, match="has changed on the server"):
        dataset[0]
    assert lookup.requests == []


def test_a_signature_is_the_one_that_botocores_own_client_sends(published, monkeypatch):
    import botocore.auth
    import botocore.session

    server, _, path = published
    publish(server, path, "/lab/week%201/a%2Bb%23~%C3%A9.h5")
    info("s3://lab/week 1/a+b#~\N{LATIN SMALL LETTER E WITH ACUTE}.h5")
    ours, moment = server.requests[0], server.requests[0][1]["X-Amz-Date"]
    signature = botocore.auth.SigV4Auth._modify_request_before_signing

    def at_that_moment(self, request):
        request.context["timestamp"] = moment
        del request.headers["x-amz-checksum-mode"]
        signature(self, request)

    monkeypatch.setattr(botocore.auth.SigV4Auth, "_modify_request_before_signing", at_that_moment)
    client = botocore.session.get_session().create_client("s3", "us-east-1")
    key = "week 1/a+b#~\N{LATIN SMALL LETTER E WITH ACUTE}.h5"
    client.get_object(Bucket="lab", Key=key)["Body"].read()
    client.close()
    theirs = server.requests[-1]
    assert (ours[0], ours[1]["Authorization"]) == (theirs[0], theirs[1]["Authorization"])


def test_the_endpoint_of_a_profiles_services_is_used(published, serve, monkeypatch):
    server, _, path = published
    publish(server, path, "/lab/cells.h5")
    # Were the section passed over, the profile's own endpoint would keep the request on loopback.
    profile = f"[default]\nendpoint_url = {serve().address}\nservices = own\n"
    Path("config").write_text(f"{profile}[services own]\ns3 =\n  endpoint_url = {server.address}\n")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert info("s3://lab/cells.h5")["samples"] == 40


def test_the_bucket_says_which_region_it_is_in(published):
    server, _, path = published
    publish(server, path, "/lab/cells.h5")
    server.faults["/lab/cells.h5"] = [(301, {"x-amz-bucket-region": "eu-west-2"})]
    assert info("s3://lab/cells.h5")["samples"] == 40
    regions = [headers["Authorization"].split("/")[2] for _, headers in server.requests]
    assert regions[0] == "us-east-1" and set(regions[1:]) == {"eu-west-2"}


def test_a_public_bucket_needs_no_lookup(published, lookup, no_keys):
    server, _, path = published
    publish(server, path, "/lab/cells.h5")
    assert_holds(Loader(get_dataset("s3://lab/cells.h5", split="val"), 4), path, VAL)
    assert signers(server) == {""} and lookup.requests == []


def test_a_profile_is_used(published, no_keys, monkeypatch):
    server, _, path = published
    publish(server, path, "/lab/cells.h5")
    Path("credentials").write_text(f"[me]\naws_access_key_id=MINE\naws_secret_access_key={SECRET}")
    monkeypatch.setenv("AWS_PROFILE", "me")
    assert info("s3://lab/cells.h5")["samples"] == 40 and signers(server) == {"MINE"}
    monkeypatch.setenv("AWS_PROFILE", "misspelt")
    with pytest.raises(DownloadError, match="ProfileNotFound"):
        info("s3://lab/cells.h5")


def test_a_machines_role_is_used_after_a_refusal(published, lookup, no_keys, monkeypatch):
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")  # the lookup goes to its stand-in on loopback
    server, _, path = published
    publish(server, path, "/lab/cells.h5")
    server.faults["/lab/cells.h5"] = [403]
    with pytest.raises(DownloadError, match="AWS_ACCESS_KEY_ID"):
        info("s3://lab/cells.h5")
    roles = "/latest/meta-data/iam/security-credentials/"
    role = {"AccessKeyId": "ROLE", "SecretAccessKey": SECRET, "Token": "dummy"}
    role["Expiration"] = "2999-01-01T00:00:00Z"
    lookup.files |= {roles: b"trainer", f"{roles}trainer": json.dumps(role).encode()}
    server.faults["/lab/cells.h5"] = [403]
    assert info("s3://lab/cells.h5")["samples"] == 40 and signers(server) == {"", "ROLE"}


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (403, "refused access"),
        (301, "AWS_REGION"),
        ((400, {}, b"<Error><Code>ExpiredToken</Code></Error>"), "session token has expired"),
    ],
)
def test_a_refusal_shows_no_credentials(published, lookup, status, words):
    published[0].faults["/lab/cells.h5"] = [status]
    with pytest.raises(DownloadError, match=words) as caught:
        info("s3://lab/cells.h5")
    shown = "".join(traceback.format_exception(caught.value))
    assert signers(published[0]) == {KEY} and KEY not in shown and SECRET not in shown
    assert lookup.requests == []
