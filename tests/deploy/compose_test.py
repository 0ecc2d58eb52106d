"""The Compose stack's settings, on servers and a Prometheus that run outside containers."""

import json
import re
import urllib.parse
import urllib.request

from support import DEPLOY, DeployTest, free_port


class ComposeTest(DeployTest):
    def setUp(self):
        super().setUp()
        config = self.call(
            "docker-compose",
            "-f",
            DEPLOY / "compose.yaml",
            "--profile",
            "*",
            "config",
            "--format",
            "json",
        )
        self.services = json.loads(config)["services"]
        self.shards = [self.services[name] for name in self.services if name.startswith("shard-")]

    def test_ports_are_on_loopback_and_what_is_named_exists(self):
        dockerfile = (DEPLOY / "Dockerfile").read_text()
        for service in self.services.values():
            for port in service.get("ports", []):
                self.assertEqual(port["host_ip"], "127.0.0.1")
            for volume in service["volumes"]:
                if volume["type"] == "bind":
                    self.assertTrue((DEPLOY / volume["source"]).exists(), volume)
            if "build" in service:
                self.assertIn(f" AS {service['build']['target']}\n", dockerfile)
        for shard in self.shards:
            self.assert_all_are_flags(shard["environment"])

    def test_each_replicated_server_has_a_place_and_a_volume_of_its_own(self):
        file = DEPLOY / "compose.replicated.yaml"
        config = json.loads(self.call("docker-compose", "-f", file, "config", "--format", "json"))
        for i in range(3):
            server = config["services"][f"server-{i}"]
            self.assert_all_are_flags(server["environment"])
            self.assertEqual(server["environment"]["SHERWOOD_ADVERTISE"], f"server-{i}:7440")
            self.assertFalse({"SHERWOOD_SHARD", "SHERWOOD_SHARDS"} & server["environment"].keys())
            self.assertNotIn("ports", server)
            volumes = {volume["target"]: volume["source"] for volume in server["volumes"]}
            self.assertEqual(volumes["/data"], f"data-{i}")

    def test_the_alerts_fire_when_they_should(self):
        self.call("promtool", "test", "rules", DEPLOY.parent / "tests/deploy/alerts_test.yaml")

    def test_prometheus_has_all_that_the_dashboard_and_the_alerts_ask_for(self):
        addresses = [self.start_server(shard["environment"]) for shard in self.shards]
        servers = ",".join(calls for calls, _ in addresses)
        (self.scratch / "rows.tsv").write_text("".join(f"{key}\t1\n" for key in range(100)))
        self.sherwood(servers, "import", "t", self.scratch / "rows.tsv")
        self.sherwood(servers, "save", "a")
        reader = self.scratch / "credentials/reader"
        for _, metrics in addresses:
            text = self.call(
                "curl",
                "-sSf",
                "--cacert",
                reader / "ca.pem",
                "--oauth2-bearer",
                (reader / "token").read_text().strip(),
                f"https://{metrics}/metrics",
            )
            self.call("promtool", "check", "metrics", stdin=text)

        query = self.start_prometheus([metrics for _, metrics in addresses])
        dashboard = json.loads((DEPLOY / "grafana/sherwood.json").read_text())
        expressions = [
            target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])
        ]
        self.assertGreater(len(expressions), 20)

        def has_data(expression):
            self.sherwood(servers, "get", "t", "1", "1000")
            self.assertTrue(
                query(
                    re.sub(r"\$(instance|table)", ".*", expression).replace(
                        "$__rate_interval", "1m"
                    )
                ),
                expression,
            )

        alerts = (DEPLOY / "prometheus/alerts.yaml").read_text()
        fixed = alerts.partition("name: sherwood-elastic")[0]
        for expression in expressions + re.findall(r"\b(?:sherwood|process)_\w+", fixed):
            self.eventually(lambda expression=expression: has_data(expression))
        self.assertEqual(query("sum(sherwood_table_rows)")[0]["value"][1], "100")

    def start_prometheus(self, targets):
        config = self.edited_copy(
            "prometheus/prometheus.yaml",
            {
                "/credentials": self.moved("/credentials"),
                "alerts.yaml": str(DEPLOY / "prometheus/alerts.yaml"),
                "scrape_interval: 5s": "scrape_interval: 1s",
                **{f"shard-{i}:9440": target for i, target in enumerate(targets)},
            },
        )
        address = f"127.0.0.1:{free_port()}"
        self.start(
            "prometheus",
            f"--config.file={config}",
            f"--storage.tsdb.path={self.scratch}/series",
            f"--web.listen-address={address}",
        )
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def query(expression):
            with opener.open(
                f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}", timeout=30
            ) as reply:
                return json.load(reply)["data"]["result"]

        return query
