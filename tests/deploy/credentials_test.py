from support import DeployTest


class CredentialsTest(DeployTest):
    def test_followers_have_their_own_names_and_only_the_readers_tokens(self):
        keys = self.scratch / "keys"
        self.call("sherwood-credentials", keys, "ps.example")
        self.assertFalse((keys / "follower").exists())
        self.call("sherwood-credentials", keys, "--followers", "f.example")
        old_token = (keys / "reader/token").read_text()
        (keys / "reader/token").unlink()
        self.call("sherwood-credentials", keys)

        def names(owner):
            certificate = keys / owner / "cert.pem"
            text = self.call("openssl", "x509", "-in", certificate, "-noout", "-ext=subjectAltName")
            return [name for name in ("ps.example", "f.example") if name in text]

        self.assertEqual(names("server"), ["ps.example"])
        self.assertEqual(names("follower"), ["f.example"])
        files = [file.name for file in (keys / "follower").iterdir()]
        self.assertCountEqual(files, ["ca.pem", "cert.pem", "key.pem", "read-tokens"])
        tokens = old_token + (keys / "reader/token").read_text()
        for owner in "server", "follower":
            self.assertEqual((keys / owner / "read-tokens").read_text(), tokens)
