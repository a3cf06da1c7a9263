"""How each kind of address is reached, and with which credentials."""

from __future__ import annotations

import base64
import contextlib
import importlib.util
import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping

from multiled.datasets._remote.connection import Fault
from multiled.datasets._remote.link import DownloadError, Service
from multiled.datasets._runtime.paths import Address
from multiled.transforms._base.errors import InputError

_EXPIRED = ("ExpiredToken", "TokenRefreshRequired")


class WebServer(Service):
    """Its credentials are in the address: as a query, or as a name and a password."""

    def __init__(self, address: Address) -> None:
        url, authorization = address.with_secrets.partition("#")[0], None
        if address.login:
            login = base64.b64encode(urllib.parse.unquote_to_bytes(address.login)).decode()
            url, authorization = url.replace(f"{address.login}@", "", 1), f"Basic {login}"
        super().__init__(url, authorization, "If the address is a signed one, it may have expired.")

    def cause(self, fault: Fault) -> str | None:
        if fault.code in _EXPIRED:
            return f"the signed address has expired ({fault.code}). Get a new one."
        return super().cause(fault)


class Bucket(Service):
    """botocore finds its endpoint and its credentials, and signs each request.

    A cloud machine's own role is looked up only once the bucket has refused a request without
    credentials. On any other machine that lookup takes seconds, and a public bucket needs none.
    """

    def __init__(self, address: Address) -> None:
        import botocore.session

        advice = (
            "Check the name, and your credentials in $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY "
            "or in the profile that $AWS_PROFILE names."
        )
        super().__init__("", advice=advice)
        self._address = address
        with self._reading_settings():
            self._session = botocore.session.get_session()
            providers = self._session.get_component("credential_provider")
            self._machine_role = providers.get_provider("iam-role")
            providers.remove("iam-role")
            is_unsigned = os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true")
            self._keys = None if is_unsigned else self._session.get_credentials()
            self._may_look_further = self._keys is None and not is_unsigned
        self._go_to(os.environ.get("AWS_REGION"))

    def _go_to(self, region: str | None) -> None:
        from botocore import UNSIGNED
        from botocore.config import Config

        with self._reading_settings():
            region = region or self._session.get_config_variable("region") or "us-east-1"
            # In the mode auto, making a client would ask the cloud machine where it is.
            config = Config(signature_version=UNSIGNED, defaults_mode="legacy")
            client = self._session.create_client("s3", region, config=config)
        endpoint, key = client.meta.endpoint_url, urllib.parse.quote(self._address.path)
        self._region, self.url = region, f"{endpoint.rstrip('/')}/{self._address.host}/{key}"

    def credentials(self, url: str) -> Mapping[str, str]:
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest

        if self._keys is None:
            return {}
        request = AWSRequest("GET", url)
        with self._reading_settings():
            S3SigV4Auth(self._keys.get_frozen_credentials(), "s3", self._region).add_auth(request)
        return dict(request.headers)

    def adapts_to(self, fault: Fault) -> bool:
        region = fault.headers.get("x-amz-bucket-region", self._region)
        if region != self._region and re.fullmatch("[a-z0-9-]{1,40}", region):
            self._go_to(region)
            return True
        if fault.kind not in (401, 403) or not self._may_look_further:
            return False
        self._may_look_further = False
        with self._reading_settings():
            self._keys = self._machine_role.load()
        return self._keys is not None

    def cause(self, fault: Fault) -> str | None:
        if fault.code in _EXPIRED:
            return (
                f"your session token has expired ({fault.code}). Sign in again, or set a new "
                "$AWS_SESSION_TOKEN with its keys."
            )
        if fault.kind == 301 or fault.code == "AuthorizationHeaderMalformed":
            return "the bucket is in another region. Set $AWS_REGION to the bucket's own."
        return super().cause(fault)

    @contextlib.contextmanager
    def _reading_settings(self) -> Iterator[None]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (BotoCoreError, ClientError, ValueError, RuntimeError) as error:
            # Only its kind, since its text can quote what a credential program printed.
            raise DownloadError(
                f"The AWS settings for {self._address} cannot be used ({type(error).__name__}). "
                "Check $AWS_PROFILE and your other AWS variables, or sign in again."
            ) from None


def service_of(address: Address) -> Service:
    if address.scheme not in ("http", "https", "s3"):
        raise InputError(
            f"{address} cannot be opened: an address starts with http://, https:// or s3://. Use "
            "the file's https:// address, or copy it to this machine."
        )
    if address.is_malformed:
        raise InputError(
            f"{address} has no valid host, or more than one. In a password, write / ? # and @ as "
            "%2F %3F %23 and %40. After the host, write @ as %40 too."
        )
    is_bucket = address.scheme == "s3"
    if is_bucket and (str(address) != address.with_secrets or not address.path):
        raise InputError(
            f"Write {address} as s3://BUCKET/KEY, with no password and no query. Credentials come "
            "from your AWS settings."
        )
    if is_bucket and {".", ".."} & set(address.path.split("/")):  # HTTP would resolve these
        raise InputError(f"{address} cannot be opened, since its key has . or .. between slashes")
    if is_bucket and not importlib.util.find_spec("botocore"):
        raise InputError(f"Opening {address} needs the extra named remote: pip install botocore")
    return Bucket(address) if is_bucket else WebServer(address)
