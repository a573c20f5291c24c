"""A kernel without Landlock or user namespaces."""


def test_each_refusal_names_its_fix(start):
    with start("Debian 12", "lsm=yama sysctl.user.max_user_namespaces=0") as host:
        without_landlock = host.envelope("6 * 7", "--engine", "wasm")["error"]
        assert (without_landlock["error_type"], "lsm=" in without_landlock["hint"]) == ("unavailable", True)
        assert host.envelope("6 * 7", "--engine", "wasm", "--allow-weaker")["result"] == 42
        assert "sysctl user.max_user_namespaces" in host.envelope("1", "--engine", "process")["error"]["hint"]
        without_both = host.envelope("1", "--engine", "process", "--allow-weaker")["error"]
        assert "neither namespaces nor Landlock" in without_both["message"]
        host.run("sysctl user.max_user_namespaces=15000", "root")
        assert host.envelope("6 * 7", "--engine", "process", "--allow-weaker")["result"] == 42
