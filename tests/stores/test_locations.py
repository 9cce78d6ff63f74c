import errno

import pytest

from scalable_pot._stores.locations import outages_as_os_errors


def client_error(package, **attributes):
    return type("HttpError", (Exception,), {"__module__": package, **attributes})("refused")


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (OSError("Forbidden: b/bucket/o\nno storage.objects.list access"), PermissionError),
        (PermissionError("The provided token has expired."), PermissionError),
        (client_error("gcsfs.retry", code=401), PermissionError),
        (client_error("aiohttp.client_exceptions", status=403), PermissionError),
        (client_error("gcsfs.retry", code=503), ConnectionError),
        (OSError(errno.EIO, "Input/output error"), OSError),
        (KeyError("ours"), KeyError),
    ],
)
def test_a_refusal_is_told_from_an_outage_whichever_client_raises_it(error, kind):
    with pytest.raises(kind) as raised, outages_as_os_errors():
        raise error
    assert raised.type is kind
    assert ("credentials" in str(raised.value)) == (kind is PermissionError)
