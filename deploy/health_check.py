"""The images' health check. It cannot see the server's flags, so it tries without TLS and with."""

import os
import ssl
import sys
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection

address = "127.0.0.1", int(os.environ.get("OCTAVO_HTTP_PORT") or 8000)
any_name = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # a certificate seldom names the loopback
any_name.check_hostname, any_name.verify_mode = False, ssl.CERT_NONE

for connection in (HTTPConnection(*address), HTTPSConnection(*address, context=any_name)):
    with suppress(OSError, HTTPException):
        connection.request("GET", "/ready")
        sys.exit(connection.getresponse().status != 200)
sys.exit(f"No server answers on port {address[1]}")
