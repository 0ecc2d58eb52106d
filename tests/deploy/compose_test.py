"""The Compose stack's settings, on servers and a Prometheus that run outside containers."""

import json
import re
import urllib.parse
import urllib.request

from support import DEPLOY, DeployTest, free_port


def queries():
    """Returns what the dashboard and alerts ask of any cluster, an elastic one and followers."""
    common, elastic, followers = [], [], []
    rows = {"Redundancy (elastic clusters)": elastic, "Followers": followers}
    section = common
    for panel in json.loads((DEPLOY / "grafana/sherwood.json").read_text())["panels"]:
        if panel["type"] == "row":
            section = rows.get(panel["title"], common)
        section += [target["expr"] for target in panel.get("targets", [])]
    groups = (DEPLOY / "prometheus/alerts.yaml").read_text().split("- name: ")[1:]
    in_common, in_elastic, in_followers = (
        re.findall(r"\b(?:sherwood|process)_\w+", text) for text in groups
    )
    # A common alert may make an exception for elastic servers, with a metric that only they have.
    common += [name for name in in_common if not any(name in each for each in elastic)]
    return common, elastic + in_elastic, followers + in_followers


class ComposeTest(DeployTest):
    def setUp(self):
        super().setUp()
        config = self.call(
            "docker-compose",
            "-f",
            DEPLOY / "compose.yaml",
            "-f",
            DEPLOY / "compose.followers.yaml",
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
        self.sherwood(servers, "import", "t", self.scratch / "rows.tsv", "--spill")
        self.sherwood(servers, "save", "a")
        followers = self.start_followers(self.services, servers)
        query = self.start_prometheus(addresses, followers)
        expressions, _, of_followers = queries()
        self.assertGreater(len(expressions), 20)
        self.assertGreater(len(of_followers), 15)

        def has_data(expression):
            asked = followers[0][0] if expression in of_followers else servers
            self.sherwood(asked, "get", "t", "1", "1000", role="reader")
            self.assertTrue(query(expression), expression)

        for expression in expressions + of_followers:
            self.eventually(lambda expression=expression: has_data(expression))

        def assert_is(expression, value):
            self.assertEqual([series["value"][1] for series in query(expression)], [value])

        self.eventually(lambda: assert_is('sum(sherwood_follower_table_rows{table="t"})', "200"))
        self.eventually(lambda: assert_is("count(sherwood_follower_lag_seconds < 10)", "2"))
        assert_is('sum(sherwood_table_rows{table="t"})', "100")
        self.eventually(lambda: assert_is(expressions[0], "2"))  # The panel of ready servers.
        # Nothing from a follower reaches the cluster's panels.
        for expression in expressions:
            if "$instance" in expression:
                self.assertFalse(
                    query(expression.replace("$instance", followers[0][1])), expression
                )

    def test_replicated_servers_report_their_health_and_their_redundancy(self):
        services = self.replicated_services()
        etcd = {"SHERWOOD_ETCD": self.start_etcd("etcd")}
        addresses = [
            self.start_server(services[f"server-{i}"]["environment"] | etcd) for i in range(3)
        ]
        servers = ",".join(calls for calls, _ in addresses)

        def check_health(i):
            self.check_health(services[f"server-{i}"], addresses[i][1])

        for i in range(3):
            self.eventually(lambda i=i: check_health(i))
        (self.scratch / "rows.tsv").write_text("".join(f"{key}\t1\n" for key in range(100)))
        self.sherwood(servers, "import", "t", self.scratch / "rows.tsv")
        self.start_followers(services, servers)
        query = self.start_prometheus(addresses)
        _, expressions, _ = queries()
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
        config = self.call(
            "docker-compose", "-f", file, "--profile=*", "config", "--format", "json"
        )
        return json.loads(config)["services"]

    def start_followers(self, services, servers):
        """Checks and runs a stack's followers, and returns the addresses of each."""
        followers = []
        for name in "follower-0", "follower-1":
            service = services[name]
            variables = service["environment"]
            self.assert_all_are_flags(variables)
            self.assertEqual(
                variables["SHERWOOD_FOLLOW"], services["cli"]["environment"]["SHERWOOD_SERVERS"]
            )
            mounts = [volume["source"] for volume in service["volumes"]]
            self.assertCountEqual(mounts, ["follower", "reader"])
            command = services["credentials"]["command"]
            self.assertIn(name, command[command.index("--followers") :])
            followers.append(self.start_server(variables | {"SHERWOOD_FOLLOW": servers}))
            self.eventually(lambda service=service: self.check_health(service, followers[-1][1]))
        self.assert_serve_what_is_written([calls for calls, _ in followers], servers)
        return followers

    def check_health(self, service, address):
        kind, command = service["healthcheck"]["test"]
        self.assertEqual(kind, "CMD-SHELL")
        self.assertIn("127.0.0.1:9440", command)
        self.call("sh", "-c", command.replace("127.0.0.1:9440", address))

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

    def start_prometheus(self, servers, followers=()):
        targets, of_followers = ([metrics for _, metrics in each] for each in (servers, followers))
        for target in targets + of_followers:
            self.check_metrics(target)
        listed = {'["follower-0:9440", "follower-1:9440"]': json.dumps(of_followers)}
        mounted = self.services["prometheus"]["volumes"][-1]["target"]
        config = self.edited_copy(
            "prometheus/prometheus.yaml",
            {
                "/credentials": self.moved("/credentials"),
                "alerts.yaml": str(DEPLOY / "prometheus/alerts.yaml"),
                mounted: str(self.edited_copy("prometheus/followers.yaml", listed)),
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
