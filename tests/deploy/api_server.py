"""A real Kubernetes API server on loopback."""

import json
import secrets
import ssl
import urllib.request

from support import DeployTest, free_port


class ApiServerTest(DeployTest):
    def setUp(self):
        super().setUp()
        etcd = self.start_etcd("etcd")
        self.call("sherwood-credentials", self.scratch / "api")
        files, port = self.scratch / "api/server", free_port()
        self.url, self.token = f"https://127.0.0.1:{port}", secrets.token_hex()
        (self.scratch / "users").write_text(f"{self.token},admin,1,system:masters\n")
        cluster = {"server": self.url, "certificate-authority": f"{files}/ca.pem"}
        self.kubeconfig = self.scratch / "kubeconfig"
        self.kubeconfig.write_text(
            json.dumps(
                {
                    "clusters": [{"name": "test", "cluster": cluster}],
                    "users": [{"name": "test", "user": {"token": self.token}}],
                    "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
                    "current-context": "test",
                }
            )
        )
        self.opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(
                context=ssl.create_default_context(cafile=files / "ca.pem")
            ),
        )
        self.start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--tls-cert-file={files}/cert.pem",
            f"--tls-private-key-file={files}/key.pem",
            f"--token-auth-file={self.scratch}/users",
            f"--service-account-key-file={files}/cert.pem",
            f"--service-account-signing-key-file={files}/key.pem",
            "--service-account-issuer=test",
            "--service-cluster-ip-range=10.0.0.0/24",
            # It is on by default from 1.35.
            "--feature-gates=PodTopologyLabelsAdmission=true",
        )
        self.eventually(lambda: self.kubectl("get", "--raw=/readyz"))

    def kubectl(self, *arguments):
        return self.call(
            "kubectl",
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self.scratch}/cache",
            "--warnings-as-errors",
            *arguments,
        )

    def api(self, method, path, body=None, group="api/v1"):
        """Calls the API server, at far less cost than kubectl."""
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        request = urllib.request.Request(
            f"{self.url}/{group}/{path}",
            method=method,
            data=None if body is None else json.dumps(body).encode(),
            headers={
                "Authorization": f"Bearer {self.token}",
                "Content-Type": f"application/{kind}",
            },
        )
        with self.opener.open(request, timeout=30) as reply:
            return json.load(reply)
