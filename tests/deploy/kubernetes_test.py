"""The Kustomize files, as a real API server with no nodes judges them."""

import json

from api_server import ApiServerTest
from support import DEPLOY


class KubernetesTest(ApiServerTest):
    def test_they_pass_the_restricted_policy_and_their_settings_make_a_cluster(self):
        for folder, namespace in {"base": "plain", "example": "sherwood"}.items():
            self.kubectl("create", "namespace", namespace)
            self.kubectl(
                "label", "namespace", namespace, "pod-security.kubernetes.io/warn=restricted"
            )
            self.kubectl(
                "apply", "-n", namespace, "--validate=strict", "-k", DEPLOY / "kubernetes" / folder
            )
            stateful_set, service, budget = (
                json.loads(self.kubectl("get", "-n", namespace, kind, "sherwood", "-o=json"))[
                    "spec"
                ]
                for kind in ("statefulset", "service", "poddisruptionbudget")
            )
            labels = stateful_set["template"]["metadata"]["labels"]
            self.assertEqual(service["selector"], labels)
            self.assertEqual(budget["selector"]["matchLabels"], labels)

            container = stateful_set["template"]["spec"]["containers"][0]
            self.assert_all_are_flags({entry["name"] for entry in container["env"]} - {"POD_INDEX"})
            variables = {
                entry["name"]: entry["value"] for entry in container["env"] if "value" in entry
            }
            mounts = tuple(mount["mountPath"] for mount in container["volumeMounts"])
            for value in variables.values():
                self.assertTrue(not value.startswith("/") or value.startswith(mounts), value)
            servers = [
                self.start_server(
                    variables, *(word.replace("$(POD_INDEX)", str(i)) for word in container["args"])
                )[0]
                for i in range(stateful_set["replicas"])
            ]
            self.sherwood(",".join(servers), "status")

    def test_the_replicated_overlay_passes_too(self):
        self.kubectl("create", "namespace", "sherwood")
        self.kubectl("label", "namespace", "sherwood", "pod-security.kubernetes.io/warn=restricted")
        self.kubectl("apply", "--validate=strict", "-k", DEPLOY / "kubernetes/replicated")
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
