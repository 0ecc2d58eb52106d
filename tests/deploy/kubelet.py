"""A stand-in for the scheduler and the kubelets, which runs each pod as a plain process.

Pod N gets node N and a loopback address. That address takes the place of 0.0.0.0 and of the pod's
name in DNS, and folders take the place of volumes. Readiness is probed ten times a second, whatever
the pod's period, so a rollout goes on as early as a server lets it.
"""

import base64
import dataclasses
import http.client
import random
import re
import ssl
import subprocess
import time
from pathlib import Path

from support import ENVIRONMENT

PODS = "namespaces/sherwood/pods"
ZONE = "topology.kubernetes.io/zone"


@dataclasses.dataclass
class Container:
    pod: str
    variables: dict
    process: subprocess.Popen
    log: Path
    ready: bool | None = None
    # The status and body of the last probe that had an answer.
    answer: tuple | None = None
    kill_at: float | None = None


class Kubelet:
    def __init__(self, api, scratch, zones):
        """Makes a node for each zone. A zone of None makes a node with no such label."""
        self.api, self.scratch = api, scratch
        subnet = f"127.{random.randrange(1, 255)}.{random.randrange(256)}"
        self.addresses = [f"{subnet}.{i + 1}" for i in range(len(zones))]
        for i, zone in enumerate(zones):
            labels = {ZONE: zone} if zone else {}
            api("POST", "nodes", {"metadata": {"name": f"node-{i}", "labels": labels}})
        # Every container that has run, by its pod's UID, in the order of their starts.
        self.containers = {}

    def sync(self):
        """Takes each pod one step towards what the API server wants of it."""
        for pod in self.api("GET", PODS)["items"]:
            metadata = pod["metadata"]
            name, uid = metadata["name"], metadata["uid"]
            index = int(metadata["labels"]["apps.kubernetes.io/pod-index"])
            if "nodeName" not in pod["spec"]:
                node = {"kind": "Node", "name": f"node-{index}"}
                binding = {"metadata": {"name": name}, "target": node}
                self.api("POST", f"{PODS}/{name}/binding", binding)
                continue
            if uid not in self.containers:
                self.containers[uid] = self.run(pod, self.addresses[index])
            container = self.containers[uid]
            if "deletionTimestamp" in metadata:
                self.terminate(container, metadata)
            else:
                self.probe(container, pod, self.addresses[index])

    def run(self, pod, address):
        metadata, [spec] = pod["metadata"], pod["spec"]["containers"]
        assert "lifecycle" not in spec, "hooks are not run here"
        root = self.scratch / metadata["uid"]
        root.mkdir()
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        for mount in spec["volumeMounts"]:
            self.mount(volumes[mount["name"]], root / mount["mountPath"].lstrip("/"))
        variables = {}

        def expanded(text):
            text = re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], text)
            text = re.sub(
                r"sherwood-(\d+)\.sherwood\.sherwood\.svc\.cluster\.local",
                lambda match: self.addresses[int(match[1])],
                text,
            )
            assert ".cluster.local" not in text, f"DNS would not know {text}"
            return f"{root}{text}" if text.startswith("/") else text.replace("0.0.0.0", address)

        for entry in spec["env"]:
            variables[entry["name"]] = expanded(value_of(entry, metadata, spec))
        with (root / "log").open("w") as log:
            process = subprocess.Popen(
                [expanded(word) for word in spec["command"] + spec["args"]],
                cwd=root,
                env=ENVIRONMENT | variables,
                stdout=log,
                stderr=log,
            )
        return Container(metadata["name"], variables, process, root / "log")

    def mount(self, volume, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if "secret" in volume:
            path.mkdir()
            secret = self.api(
                "GET", f"namespaces/sherwood/secrets/{volume['secret']['secretName']}"
            )
            for name, content in secret["data"].items():
                (path / name).write_bytes(base64.b64decode(content))
        else:
            claim = self.scratch / volume["persistentVolumeClaim"]["claimName"]
            claim.mkdir(exist_ok=True)
            path.symlink_to(claim)

    def probe(self, container, pod, address):
        [spec] = pod["spec"]["containers"]
        assert container.process.poll() is None, f"{container.pod} has exited by itself"
        probe = spec["readinessProbe"]
        get = probe["httpGet"]
        assert get["scheme"] == "HTTPS"
        [port] = (port["containerPort"] for port in spec["ports"] if port["name"] == get["port"])
        # A kubelet does not check the certificate either.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(
            address, port, timeout=probe["timeoutSeconds"], context=context
        )
        try:
            connection.request("GET", get["path"])
            reply = connection.getresponse()
            container.answer = (reply.status, reply.read().decode().strip())
            ready = 200 <= reply.status < 400
        except OSError:
            ready = False
        finally:
            connection.close()
        if ready != container.ready:
            container.ready = ready
            conditions = [{"type": "Ready", "status": str(ready)}]
            status = {"phase": "Running", "conditions": conditions}
            self.api("PATCH", f"{PODS}/{container.pod}/status", {"status": status})

    def terminate(self, container, metadata):
        if container.kill_at is None:
            container.kill_at = time.monotonic() + metadata["deletionGracePeriodSeconds"]
            container.process.terminate()
        elif container.process.poll() is not None:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            self.api("DELETE", f"{PODS}/{container.pod}", options)
        elif time.monotonic() > container.kill_at:
            container.process.kill()

    def close(self):
        for container in self.containers.values():
            container.process.kill()
            container.process.wait()


def value_of(entry, metadata, spec):
    """Returns a variable's value, which may come from the downward API."""
    if "valueFrom" not in entry:
        return entry.get("value", "")
    if resource := entry["valueFrom"].get("resourceFieldRef"):
        kind, name = resource["resource"].split(".")
        return spec["resources"][kind][name]
    field = entry["valueFrom"]["fieldRef"]["fieldPath"].removeprefix("metadata.")
    if label := re.fullmatch(r"labels\['(.*)'\]", field):
        return metadata["labels"].get(label[1], "")
    return metadata[field]
