import shutil

from support import DEPLOY, DeployTest, free_port


class SystemdTest(DeployTest):
    def test_the_unit_has_no_fault(self):
        unit = (DEPLOY / "systemd/sherwood-server.service").read_text()
        path = self.scratch / "sherwood-server.service"
        path.write_text(
            unit.replace(
                "ExecStart=sherwood-server", f"ExecStart={shutil.which('sherwood-server')}"
            )
        )
        # An unknown key is only a warning.
        report = self.call("sh", "-c", 'systemd-analyze verify "$0" 2>&1', path)
        self.assertNotIn("sherwood", report)

    def test_the_config_file_works_with_its_comments_turned_on(self):
        self.call("sherwood-credentials", self.scratch / "credentials")
        address = f"127.0.0.1:{free_port()}"
        config = (DEPLOY / "systemd/server.toml").read_text()
        for old, new in {
            "/var/lib/sherwood": str(self.scratch),
            '"/etc/sherwood': f'"{self.scratch}/credentials',
            "127.0.0.1:7440": address,
            ":9440": ":0",
            **{f"# {key}": key for key in ("tls-", "write-", "read-")},
        }.items():
            self.assertIn(old, config)
            config = config.replace(old, new)
        (self.scratch / "server.toml").write_text(config)
        self.start("sherwood-server", "--config", self.scratch / "server.toml")
        self.eventually(lambda: self.sherwood(address, "create", "t", "--dim=1"))
        self.sherwood(address, "save", "a")
