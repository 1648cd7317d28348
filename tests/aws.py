"""A local AWS: moto's server, which can be told to refuse requests."""

import io
import logging
import threading

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server


def credentials(url):
    """Nothing here may look for real credentials, least of all at a metadata address."""
    names = {"ENDPOINT_URL": url, "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}
    names |= {"DEFAULT_REGION": "us-east-1", "REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}
    return {f"AWS_{name}": value for name, value in names.items()}


class LocalAws:
    """`refuse` takes a request's method and path, and says whether to answer with an error."""

    def __init__(self, host="127.0.0.1"):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.refuse, self.n_refused = lambda method, path: False, 0
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._server = make_server(host, 0, self._answer, threaded=True)
        self.environment = credentials(f"http://{host}:{self._server.port}")
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def client(self, service):
        import boto3

        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        url = self.environment["AWS_ENDPOINT_URL"]
        return boto3.client(service, "us-east-1", endpoint_url=url, **keys)

    def refuse_launches(self, code):
        """Answer each request for an instance with this error of EC2's."""
        moto = self._moto

        def answer(request, start):
            body = request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            if b"Action=RunInstances" not in body:
                return moto(request | {"wsgi.input": io.BytesIO(body)}, start)
            start("400 Bad Request", [("Content-Type", "application/xml")])
            error = f"<Error><Code>{code}</Code><Message>Refused: {code}</Message></Error>"
            return [f"<Response><Errors>{error}</Errors></Response>".encode()]

        self._moto = answer

    def close(self):
        self._server.shutdown()

    def _answer(self, request, start):
        if not self.refuse(request["REQUEST_METHOD"], request["PATH_INFO"]):
            return self._moto(request, start)
        self.n_refused += 1
        start("400 Bad Request", [("Content-Type", "application/xml")])
        return [b"<Error><Code>IncompleteBody</Code><Message>refused</Message></Error>"]
