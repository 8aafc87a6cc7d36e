"""One answer, for every library, to where S3 is and who asks.

botocore gives it, as it does for AWS's own command line: from variables, profiles in the shared files, or a role.
"""

import os
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pyarrow import fs

from phevec.errors import SetupError

# Hadoop's own list leaves out profiles. The last of these looks where botocore does, and renews what expires.
_JAVA_PROVIDERS = (
    "org.apache.hadoop.fs.s3a.TemporaryAWSCredentialsProvider,"
    "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider,"
    "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider"
)
# botocore's names for what Hadoop's own list finds too. A cluster's list, which may name a role, is then left alone.
_KNOWN_TO_HADOOP = ("env", "container-role", "iam-role")
_REMEDY = "Set AWS_PROFILE to a profile that works, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."


@dataclass(frozen=True)
class _Account:
    session: Any
    region: str | None
    endpoint: str | None
    """None for Amazon's own."""


def filesystem() -> fs.FileSystem:
    """Ask anew for each use: after temporary credentials are renewed, it is another."""
    account = _account()
    return _filesystem(*_keys(account), account.region, account.endpoint)


def fsspec_filesystem() -> Any:
    from fsspec.implementations.arrow import ArrowFSWrapper

    class Renewing(ArrowFSWrapper):
        fs = property(lambda _: filesystem(), lambda _, first: None)

    return Renewing(filesystem(), skip_instance_cache=True)


def endpoint() -> str | None:
    return _account().endpoint


def delta_options() -> dict[str, str]:
    account = _account()
    options = dict(
        zip(("aws_access_key_id", "aws_secret_access_key", "aws_session_token"), _keys(account), strict=True)
    )
    options |= {"aws_region": account.region, "aws_endpoint_url": account.endpoint}
    options |= {"allow_http": "true"} if (account.endpoint or "").startswith("http://") else {}
    return {name: value for name, value in options.items() if value}


def spark_conf() -> dict[str, str]:
    """For a Spark that is about to start. It holds no key, since Java's command line is open to every user."""
    account = _account()
    if account.session.profile:
        # Java does not read AWS_DEFAULT_PROFILE.
        os.environ["AWS_PROFILE"] = account.session.profile
    method, _ = _credentials(account)
    conf = {
        "aws.credentials.provider": None if method in _KNOWN_TO_HADOOP else _JAVA_PROVIDERS,
        "endpoint.region": account.region,
        "endpoint": account.endpoint,
        # A store other than Amazon's seldom has a host name per bucket.
        "path.style.access": account.endpoint and "true",
    }
    return {f"spark.hadoop.fs.s3a.{name}": value for name, value in conf.items() if value}


def _account() -> _Account:
    return _account_under(tuple((name, os.environ[name]) for name in os.environ if name.startswith(("AWS_", "HOME"))))


@lru_cache(maxsize=1)
def _account_under(variables: tuple[tuple[str, str], ...]) -> _Account:
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ProfileNotFound
    from botocore.session import Session

    session = Session()
    try:
        region = dict(variables).get("AWS_REGION") or session.get_config_variable("region")
        configured, usual = (
            session.create_client("s3", region, config=config).meta.endpoint_url
            for ignores in (None, True)
            for config in [Config(signature_version=UNSIGNED, ignore_configured_endpoint_urls=ignores)]
        )
    except ProfileNotFound:
        raise SetupError(f"AWS's shared files have no profile {session.profile}. {_REMEDY}") from None
    except (BotoCoreError, ValueError) as error:
        raise SetupError(
            f"The settings for S3 cannot be used ({type(error).__name__}). Check the region and the endpoint, in the "
            "variables that start with AWS_ and in AWS's shared files."
        ) from None
    return (
        _Account(session, region, None) if configured == usual else _Account(session, region or "us-east-1", configured)
    )


def _keys(account: _Account) -> tuple[str, str, str | None]:
    _, keys = _credentials(account)
    if not keys:
        raise SetupError(f"No credentials for S3 were found. {_REMEDY}")
    return keys.access_key, keys.secret_key, keys.token


def _credentials(account: _Account) -> tuple[str | None, Any]:
    """botocore's name for where it found them, and their keys. Both are None if it found none."""
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        credentials = account.session.get_credentials()
        return (credentials.method, credentials.get_frozen_credentials()) if credentials else (None, None)
    except (BotoCoreError, ClientError, RuntimeError) as error:
        raise SetupError(f"The credentials for S3 could not be had ({type(error).__name__}). {_REMEDY}") from None


@lru_cache(maxsize=1)
def _filesystem(key: str, secret: str, token: str | None, region: str | None, endpoint: str | None) -> fs.FileSystem:
    return fs.S3FileSystem(
        access_key=key, secret_key=secret, session_token=token, region=region, endpoint_override=endpoint
    )
