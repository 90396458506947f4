from concurrent.futures import ThreadPoolExecutor

from cgla.fpga._toolchain import Toolchain


def test_first_runs_at_once_share_one_compilation(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "yowasp's own"))
    monkeypatch.setenv("CGLA_CACHE", str(tmp_path / "cache"))
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(Toolchain().run, ["ecppack", "--version"], tmp_path) for _ in range(3)]
    for run in runs:
        # A run that compiles says so first, and rewrites a file that the others have mapped.
        assert run.result().startswith("Project Trellis")
    assert capsys.readouterr().err.count("Compiling ecppack") == 1
