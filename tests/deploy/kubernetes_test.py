"""The Kustomize files, as a real API server with no nodes judges them."""

import json

from api_server import ApiServerTest
from support import DEPLOY


class KubernetesTest(ApiServerTest):
    def test_they_pass_the_restricted_policy_and_make_a_cluster_with_followers(self):
        for folder, namespace in {"base": "plain", "example": "sherwood"}.items():
            self.apply(folder, namespace)
            stateful_set, _ = self.checked_stateful_set(namespace, "sherwood")
            servers = self.start_pods(stateful_set)
            self.sherwood(servers, "status")
        self.assert_followers_follow(servers)

    def test_with_the_s3_overlay_checkpoints_go_to_the_bucket(self):
        self.apply("s3", "sherwood")
        aws = self.start_s3()
        secret = self.scratch / "aws"
        secret.mkdir()
        (secret / "config").write_text(f"[default]\nendpoint_url = {aws.pop('AWS_ENDPOINT_URL')}")
        keys = (f"{name.lower()} = {value}\n" for name, value in aws.items())
        (secret / "credentials").write_text("[default]\n" + "".join(keys))
        stateful_set = self.kubectl("get", "-n=sherwood", "sts", "sherwood", "-o=json")
        self.assertIn('"/aws/config"', stateful_set)
        spec = json.loads(stateful_set.replace("s3://BUCKET/", "s3://sherwood/"))["spec"]
        self.assert_saves_and_restores(self.start_pods(spec))

    def test_the_replicated_overlay_passes_too(self):
        self.apply("replicated", "sherwood")
        stateful_set = json.loads(self.kubectl("get", "-n=sherwood", "sts", "sherwood", "-o=json"))
        [container] = stateful_set["spec"]["template"]["spec"]["containers"]
        names = {entry["name"] for entry in container["env"]}
        self.assert_all_are_flags(names - {"POD_NAME", "POD_NAMESPACE"})
        self.assertNotIn("SHERWOOD_SHARDS", names)
        self.assertEqual(container["args"][0], "--advertise")
        spread = stateful_set["spec"]["template"]["spec"]["topologySpreadConstraints"]
        self.assertCountEqual(
            [constraint["topologyKey"] for constraint in spread],
            ["topology.kubernetes.io/zone", "kubernetes.io/hostname"],
        )

    def assert_followers_follow(self, servers):
        self.kubectl("apply", "--validate=strict", "-k", DEPLOY / "kubernetes/followers")
        stateful_set, labels = self.checked_stateful_set("sherwood", "sherwood-follower")
        self.assertEqual(labels, {"app.kubernetes.io/name": "sherwood-follower"})
        self.assertNotIn("volumeClaimTemplates", stateful_set)
        pod = stateful_set["template"]["spec"]
        secrets = [volume["secret"]["secretName"] for volume in pod["volumes"]]
        self.assertCountEqual(secrets, ["sherwood-follower", "sherwood-reader"])
        [source] = (
            each for each in pod["containers"][0]["env"] if each["name"] == "SHERWOOD_FOLLOW"
        )
        pods = range(len(servers.split(",")))
        self.assertEqual(
            source["value"],
            ",".join(f"sherwood-{i}.sherwood.sherwood.svc.cluster.local:7440" for i in pods),
        )
        source["value"] = servers
        self.assert_serve_what_is_written(self.start_pods(stateful_set).split(","), servers)

    def checked_stateful_set(self, namespace, name):
        """Returns its spec and its pods' labels, which its service and its budget must select."""
        stateful_set, service, budget = (
            json.loads(self.kubectl("get", "-n", namespace, kind, name, "-o=json"))["spec"]
            for kind in ("statefulset", "service", "poddisruptionbudget")
        )
        labels = stateful_set["template"]["metadata"]["labels"]
        self.assertEqual(stateful_set["serviceName"], name)
        self.assertEqual(service["selector"], labels)
        self.assertEqual(budget["selector"]["matchLabels"], labels)
        container = stateful_set["template"]["spec"]["containers"][0]
        self.assert_all_are_flags({entry["name"] for entry in container["env"]} - {"POD_INDEX"})
        return stateful_set, labels

    def apply(self, folder, namespace):
        self.kubectl("create", "namespace", namespace)
        self.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/warn=restricted")
        self.kubectl(
            "apply", "-n", namespace, "--validate=strict", "-k", DEPLOY / "kubernetes" / folder
        )

    def start_pods(self, stateful_set):
        """Runs a fixed cluster's servers here, and returns their addresses."""
        [container] = stateful_set["template"]["spec"]["containers"]
        variables = {
            entry["name"]: entry["value"] for entry in container["env"] if "value" in entry
        }
        mounts = tuple(mount["mountPath"] for mount in container["volumeMounts"])
        for value in variables.values():
            self.assertTrue(not value.startswith("/") or value.startswith(mounts), value)
        return ",".join(
            self.start_server(
                variables, *(word.replace("$(POD_INDEX)", str(i)) for word in container["args"])
            )[0]
            for i in range(stateful_set["replicas"])
        )
