import re
import shutil

from support import DeployTest, free_port


class SystemdTest(DeployTest):
    def test_the_unit_has_no_fault(self):
        path = self.edited_copy(
            "systemd/sherwood-server.service",
            {"ExecStart=sherwood-server": f"ExecStart={shutil.which('sherwood-server')}"},
        )
        # An unknown key is only a warning.
        report = self.call("sh", "-c", 'systemd-analyze verify "$0" 2>&1', path)
        self.assertNotIn("sherwood", report)

    def test_the_config_file_works_with_its_comments_turned_on(self):
        self.call("sherwood-credentials", self.scratch / "credentials", "--followers")
        address = f"127.0.0.1:{free_port()}"
        config = self.edited_copy(
            "systemd/server.toml",
            {
                "/var/lib/sherwood": str(self.scratch),
                '"/etc/sherwood': f'"{self.scratch}/credentials',
                "127.0.0.1:7440": address,
                ":9440": ":0",
                **{f"# {key}": key for key in ("tls-", "write-", "read-")},
            },
        )
        self.start("sherwood-server", "--config", config)
        self.eventually(lambda: self.sherwood(address, "create", "t", "--dim=1"))
        self.sherwood(address, "save", "a")

        address, source = f"127.0.0.1:{free_port()}", address
        self.start("sherwood-server", "--config", self.as_follower(config, address, source))
        self.assert_serve_what_is_written([address], source)

    def as_follower(self, config, address, source):
        """Edits a copy of a server's config file, as its comment on followers says."""
        text = config.read_text().replace(source, address).replace("# follow", "follow")
        text = re.sub(r"(?m)^(data-dir|checkpoint-dir|write-tokens) .*", "", text)
        text = re.sub(r"(?m)^follow = .*", f'follow = "{source}"', text)
        copy = self.scratch / "follower.toml"
        copy.write_text(text.replace("/credentials/server/", "/credentials/follower/"))
        return copy
