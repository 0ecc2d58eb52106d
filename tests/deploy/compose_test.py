"""The Compose stack's settings, on servers and a Prometheus that run outside containers."""

import json
import re
import urllib.parse
import urllib.request

from support import DEPLOY, DeployTest, free_port


def queries():
    """Returns what the dashboard and the alerts ask of any cluster, and of an elastic one."""
    common, elastic = [], []
    section = common
    for panel in json.loads((DEPLOY / "grafana/sherwood.json").read_text())["panels"]:
        if panel["type"] == "row":
            section = elastic if "elastic" in panel["title"] else common
        section += [target["expr"] for target in panel.get("targets", [])]
    groups = (DEPLOY / "prometheus/alerts.yaml").read_text().split("name: sherwood-elastic")
    in_common, in_elastic = (re.findall(r"\b(?:sherwood|process)_\w+", text) for text in groups)
    # A common alert may make an exception for elastic servers, with a metric that only they have.
    common += [name for name in in_common if not any(name in each for each in elastic)]
    return common, elastic + in_elastic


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
        services = self.replicated_services()
        for i in range(3):
            server = services[f"server-{i}"]
            self.assert_all_are_flags(server["environment"])
            self.assertEqual(server["environment"]["SHERWOOD_ADVERTISE"], f"server-{i}:7440")
            self.assertFalse({"SHERWOOD_SHARD", "SHERWOOD_SHARDS"} & server["environment"].keys())
            self.assertNotIn("ports", server)
            self.assertCountEqual(server["depends_on"], ["credentials", "etcd"])
            volumes = {volume["target"]: volume["source"] for volume in server["volumes"]}
            self.assertEqual(volumes["/data"], f"data-{i}")

    def test_with_the_s3_file_checkpoints_go_to_the_bucket(self):
        aws = self.start_s3()
        settings = aws | {"SHERWOOD_CHECKPOINT_DIR": "s3://sherwood/compose"}
        (self.scratch / "env").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
        files = [f"--file={DEPLOY}/compose.yaml", f"--file={DEPLOY}/compose.s3.yaml"]
        flags = [f"--env-file={self.scratch}/env", "--profile=cli", "config", "--format=json"]
        services = json.loads(self.call("docker-compose", *files, *flags))["services"]
        cli, *shards = (
            {key: value for key, value in services[name]["environment"].items() if value}
            for name in ("cli", "shard-0", "shard-1")
        )
        for variables in cli, *shards:
            self.assertLessEqual(aws.items(), variables.items())
        self.assert_saves_and_restores(",".join(self.start_server(each)[0] for each in shards))
        assignments = (f"{name}={value}" for name, value in aws.items())
        self.call("env", *assignments, "sherwood", "verify", "s3://sherwood/compose/a")

    def test_the_alerts_fire_when_they_should(self):
        self.call("promtool", "test", "rules", DEPLOY.parent / "tests/deploy/alerts_test.yaml")

    def test_prometheus_has_all_that_the_dashboard_and_the_alerts_ask_for(self):
        addresses = [self.start_server(shard["environment"]) for shard in self.shards]
        servers = ",".join(calls for calls, _ in addresses)
        (self.scratch / "rows.tsv").write_text("".join(f"{key}\t1\n" for key in range(100)))
        self.sherwood(servers, "import", "t", self.scratch / "rows.tsv")
        self.sherwood(servers, "save", "a")
        query = self.start_prometheus([metrics for _, metrics in addresses])
        expressions, _ = queries()
        self.assertGreater(len(expressions), 20)

        def has_data(expression):
            self.sherwood(servers, "get", "t", "1", "1000")
            self.assertTrue(query(expression), expression)

        for expression in expressions:
            self.eventually(lambda expression=expression: has_data(expression))
        self.assertEqual(query("sum(sherwood_table_rows)")[0]["value"][1], "100")

    def test_replicated_servers_report_their_health_and_their_redundancy(self):
        services = self.replicated_services()
        etcd = {"SHERWOOD_ETCD": self.start_etcd("etcd")}
        addresses = [
            self.start_server(services[f"server-{i}"]["environment"] | etcd) for i in range(3)
        ]
        servers = ",".join(calls for calls, _ in addresses)

        def check_health(i):
            kind, command = services[f"server-{i}"]["healthcheck"]["test"]
            self.assertEqual(kind, "CMD-SHELL")
            self.assertIn("127.0.0.1:9440", command)
            self.call("sh", "-c", command.replace("127.0.0.1:9440", addresses[i][1]))

        for i in range(3):
            self.eventually(lambda i=i: check_health(i))
        (self.scratch / "rows.tsv").write_text("".join(f"{key}\t1\n" for key in range(100)))
        self.sherwood(servers, "import", "t", self.scratch / "rows.tsv")
        query = self.start_prometheus([metrics for _, metrics in addresses])
        _, expressions = queries()
        self.assertGreater(len(expressions), 8)
        for expression in expressions:
            self.eventually(lambda asked=expression: self.assertTrue(query(asked), asked))

        def assert_drawn(metric, values):
            """The dashboard's queries come first."""
            expression = next(
                each for each in expressions if re.match(rf"(max\()?sherwood_{metric}", each)
            )
            drawn = sorted(float(series["value"][1]) for series in query(expression))
            self.assertEqual(drawn, values, expression)

        self.sherwood(servers, "drain", addresses[2][0])
        self.assertRaises(AssertionError, check_health, 2)
        self.eventually(lambda: assert_drawn("copies", [0, 256, 256]))
        self.eventually(lambda: assert_drawn("moving_slots", [0]))
        assert_drawn("etcd_lease_held", [1, 1, 1])
        assert_drawn("unreachable_servers", [0, 0, 0])
        assert_drawn("exposed_slots", [0])
        # The third server is drained, so it takes no copies in place of the others'.
        _etcd, first, second, *_ = self.processes
        for server, metric in (second, "exposed_slots"), (first, "lost_slots"):
            self.processes.remove(server)
            server.kill()
            self.eventually(lambda metric=metric: assert_drawn(metric, [256]))

    def replicated_services(self):
        file = DEPLOY / "compose.replicated.yaml"
        config = self.call("docker-compose", "-f", file, "config", "--format", "json")
        return json.loads(config)["services"]

    def check_metrics(self, address):
        reader = self.scratch / "credentials/reader"
        text = self.call(
            "curl",
            "-sSf",
            "--cacert",
            reader / "ca.pem",
            "--oauth2-bearer",
            (reader / "token").read_text().strip(),
            f"https://{address}/metrics",
        )
        self.call("promtool", "check", "metrics", stdin=text)

    def start_prometheus(self, targets):
        for target in targets:
            self.check_metrics(target)
        config = self.edited_copy(
            "prometheus/prometheus.yaml",
            {
                "/credentials": self.moved("/credentials"),
                "alerts.yaml": str(DEPLOY / "prometheus/alerts.yaml"),
                "scrape_interval: 5s": "scrape_interval: 1s",
                '["shard-0:9440", "shard-1:9440"]': json.dumps(targets),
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
            expression = re.sub(r"\$(instance|table)", ".*", expression)
            expression = expression.replace("$__rate_interval", "1m")
            with opener.open(
                f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}", timeout=30
            ) as reply:
                return json.load(reply)["data"]["result"]

        return query
