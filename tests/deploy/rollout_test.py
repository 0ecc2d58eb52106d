"""The replicated overlay, under the real StatefulSet controller, with real servers as its pods."""

import json
import time
import urllib.error

from api_server import ApiServerTest
from kubelet import PODS, Kubelet
from support import DEPLOY

ROWS = 20_000


class RolloutTest(ApiServerTest):
    def setUp(self):
        super().setUp()
        self.start(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--controllers=statefulset,serviceaccount,disruption",
            "--leader-elect=false",
            "--bind-address=127.0.0.1",
            "--secure-port=0",
        )
        self.kubelet = Kubelet(self.api, self.scratch, zones=["a", "b", None])
        self.addCleanup(self.kubelet.close)
        self.servers = ",".join(f"{address}:7440" for address in self.kubelet.addresses)

        ours, etcds = self.scratch / "credentials", self.scratch / "etcd-credentials"
        self.call("sherwood-credentials", ours, *self.kubelet.addresses)
        self.call("sherwood-credentials", etcds)
        self.etcd = self.start_etcd(
            "sherwood-etcd",
            f"--cert-file={etcds}/server/cert.pem",
            f"--key-file={etcds}/server/key.pem",
            f"--trusted-ca-file={etcds}/server/ca.pem",
            "--client-cert-auth",
            "--enable-grpc-gateway=false",
            scheme="https",
        )
        self.kubectl("create", "namespace", "sherwood")
        secrets = {"server": ours / "server", "writer": ours / "writer", "etcd": etcds / "writer"}
        for name, folder in secrets.items():
            self.kubectl(
                "-n=sherwood",
                "create",
                "secret",
                "generic",
                f"sherwood-{name}",
                f"--from-file={folder}",
            )

    def test_rows_in_memory_outlive_a_restart_and_a_rollout_that_is_bad(self):
        self.deploy(
            {"name": "SHERWOOD_DATA_DIR", "$patch": "delete"},
            {"name": "SHERWOOD_IN_MEMORY", "value": "true"},
        )
        first = self.running()
        self.assertEqual([pod.variables["SHERWOOD_ZONE"] for pod in first], ["a", "b", ""])
        for pod in first:
            self.assertIn("in memory only", pod.log.read_text())

        self.kubectl("-n=sherwood", "rollout", "restart", "sts/sherwood")
        self.await_rollout()
        for pod in first:
            self.assertEqual(pod.process.poll(), 0)
            self.assertIn("slots over first", pod.log.read_text())
            self.assertNotIn("no other server has taken", pod.log.read_text())
        self.assert_every_row_is_there()

        # Nothing listens on this port, so the server runs and never joins.
        second = self.running()
        wrong = ["--advertise", "$(POD_NAME).sherwood.sherwood.svc.cluster.local:7441"]
        patch = {
            "spec": {"template": {"spec": {"containers": [{"name": "server", "args": wrong}]}}}
        }
        self.kubectl("-n=sherwood", "patch", "sts/sherwood", "-p", json.dumps(patch))
        # It says so after seconds of trying, in which a wrong readiness would have shown.
        self.run_until(
            lambda: any("check --advertise" in pod.log.read_text() for pod in self.running())
        )
        *untouched, bad = self.running()
        self.assertEqual(untouched, second[:2])
        self.assertEqual([pod.kill_at for pod in untouched], [None, None])
        self.assertEqual(bad.answer, (503, "not a member of the cluster"))
        status = self.stateful_set()["status"]
        self.assertEqual((status["updatedReplicas"], status["readyReplicas"]), (1, 2))
        self.assert_every_row_is_there()
        with self.assertRaises(urllib.error.HTTPError) as refusal:
            self.api("POST", f"{PODS}/sherwood-0/eviction", eviction("sherwood-0"))
        self.assertIn("needs 2 healthy pods and has 2", refusal.exception.read().decode())

        self.kubectl("-n=sherwood", "rollout", "undo", "sts/sherwood")
        self.await_rollout()
        self.assertEqual(self.running()[:2], untouched)
        self.assert_every_row_is_there()

    def test_rows_on_volumes_outlive_a_stop_of_every_pod(self):
        self.deploy()
        self.kubectl("-n=sherwood", "scale", "sts/sherwood", "--replicas=0")
        self.run_until(lambda: not self.api("GET", PODS)["items"])
        self.assertEqual([pod.process.poll() for pod in self.kubelet.containers.values()], [0] * 3)
        self.kubectl("-n=sherwood", "scale", "sts/sherwood", "--replicas=3")
        self.await_rollout()
        self.assert_every_row_is_there()

    def deploy(self, *variables):
        """Applies the overlay with these changes to its variables, and imports the rows."""
        variables += (
            {"name": "SHERWOOD_ETCD", "value": self.etcd},
            # Moves must take long enough for a pod that stops too early to lose rows.
            {"name": "SHERWOOD_MOVE_RATE", "value": "256KiB"},
        )
        patch = {
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "metadata": {"name": "sherwood"},
            "spec": {"template": {"spec": {"containers": [{"name": "server", "env": variables}]}}},
        }
        overlay = self.scratch / "overlay"
        overlay.mkdir()
        (self.scratch / "kubernetes").symlink_to(DEPLOY / "kubernetes")
        (overlay / "kustomization.yaml").write_text(
            json.dumps(
                {
                    "resources": ["../kubernetes/replicated"],
                    "patches": [{"patch": json.dumps(patch)}],
                }
            )
        )
        self.kubectl("apply", "-k", overlay)
        self.await_rollout()
        (self.scratch / "rows.tsv").write_text("".join(f"{i}\t{i}\t1\t2\t3\n" for i in range(ROWS)))
        self.sherwood(self.servers, "import", "t", self.scratch / "rows.tsv")
        self.imported = self.export()

    def running(self):
        pods = [pod for pod in self.kubelet.containers.values() if pod.process.poll() is None]
        return sorted(pods, key=lambda pod: pod.pod)

    def stateful_set(self):
        return self.api("GET", "namespaces/sherwood/statefulsets/sherwood", group="apis/apps/v1")

    def await_rollout(self):
        def is_done():
            now = self.stateful_set()
            status = now["status"]
            return (
                status.get("observedGeneration") == now["metadata"]["generation"]
                and status.get("updatedReplicas") == status.get("readyReplicas") == 3
            )

        self.run_until(is_done)

    def run_until(self, is_done):
        """Pods start, stop and are probed only during this call."""
        deadline = time.monotonic() + 120
        try:
            while not is_done():
                self.assertLess(time.monotonic(), deadline)
                self.kubelet.sync()
                time.sleep(0.1)
        except AssertionError as error:
            for pod in self.kubelet.containers.values():
                error.add_note(f"{pod.pod} {pod.answer}\n{pod.log.read_text()[-1500:]}")
            raise

    def export(self):
        self.sherwood(self.servers, "export", "t", self.scratch / "out.tsv")
        _header, *rows = (self.scratch / "out.tsv").read_text().splitlines()
        return set(rows)

    def assert_every_row_is_there(self):
        rows = self.export()
        self.assertEqual(len(rows), ROWS)
        self.assertEqual(len(rows - self.imported), 0)


def eviction(pod):
    return {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
