"""Whisper checkpoints in each form, from a folder, a hub or the user's cache of the hub."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from cgla.drivers._host import CglaError
from cgla.drivers._models import model_file
from cgla.tools._speech import demo_clip, transcribe
from checkpoints import whisper_tensors, write_whisper
from processes import cgla, dead_server, failure

EMBEDDING = "model.decoder.embed_tokens.weight"
COMMIT = "0" * 40


@pytest.fixture(scope="module")
def tensors():
    return whisper_tensors()


def converted(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CGLA_CACHE", str(folder.with_name("cache")))
        return model_file(str(folder), "f16")


@pytest.fixture(scope="module")
def plain(tensors, tmp_path_factory):
    return converted(write_whisper(tmp_path_factory.mktemp("plain") / "model", tensors))


def test_whisper_runs_a_model_with_large_v3s_mels_and_tokens(tensors, plain):
    assert tensors[EMBEDDING].astype("<f2").tobytes() in plain.read_bytes()
    words = transcribe(
        demo_clip(), model=str(plain), flags=["-ac", "64", "-nf", "-nt", "-l", "yue"]
    )
    assert words.startswith("w") or words.startswith(" w")


@pytest.mark.parametrize(
    "form", [{"dtype": "BF16"}, {"dtype": "F16", "shards": 3}, {"tokenizer": True}], ids=str
)
def test_every_form_gives_the_same_file(tensors, plain, tmp_path, form):
    folder = write_whisper(tmp_path / "model", tensors, **form)
    assert converted(folder).read_bytes() == plain.read_bytes()


def test_the_embedding_may_be_stored_as_the_projection(tensors, plain, tmp_path):
    renamed = {name.replace(EMBEDDING, "proj_out.weight"): x for name, x in tensors.items()}
    data = converted(write_whisper(tmp_path / "model", renamed)).read_bytes()
    assert len(data) == plain.stat().st_size
    assert b"decoder.token_embedding.weight" + tensors[EMBEDDING].astype("<f2").tobytes() in data


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("proj_out.weight", np.ones((2, 2), "f4"), "projection to be the token embedding"),
        ("model.encoder.layers.0.fc1.weight", np.full((2, 2), 1e6, "f4"), "float16 cannot hold"),
        ("adapter.weight", np.ones(2, "f4"), "51 tensors, not 50"),
    ],
)
def test_what_whisper_cpp_would_run_wrongly_is_refused(tensors, tmp_path, name, values, cause):
    with pytest.raises(CglaError, match=cause):
        converted(write_whisper(tmp_path / "model", tensors | {name: values}, dtype="BF16"))


@pytest.mark.parametrize(
    ("shard", "cause"), [("absent.safetensors", "has no absent"), ("../a", "lies outside")]
)
def test_a_missing_shard_is_named(tmp_path, shard, cause):
    folder = write_whisper(tmp_path / "model", {}, shards=2)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": shard}}))
    with pytest.raises(CglaError, match=cause):
        converted(folder)


@pytest.fixture
def user(tmp_path):
    """The environment of someone with empty caches."""
    folders = {"CGLA_CACHE": "cache", "HF_HOME": "home", "HF_HUB_CACHE": "home/hub"}
    return {name: str(tmp_path / at) for name, at in folders.items()} | {"no_proxy": "127.0.0.1"}


@pytest.fixture
def hub(tmp_path):
    """The address of a hub with the files of `tmp_path`."""

    class Handler(SimpleHTTPRequestHandler):
        def end_headers(self):
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", '"0"')
            if not (tmp_path / self.path.split("/")[1]).exists():
                self.send_header("X-Error-Code", "RepoNotFound")
            super().end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
def test_a_repository_on_the_hub(tensors, plain, tmp_path, user, hub):
    write_whisper(tmp_path / "owner/name/resolve/main", tensors, shards=2, tokenizer=True)
    env = user | {"HF_ENDPOINT": hub}
    result = cgla("model", "owner/name", "--quant", "f16", env=env)
    assert Path(result.stdout.strip()).read_bytes() == plain.read_bytes()
    assert "no model nobody/name here or on the hub" in failure(
        cgla("model", "nobody/name", env=env)
    )


def test_the_users_own_hub_cache_needs_no_network(tensors, plain, user):
    repository = Path(user["HF_HUB_CACHE"], "models--openai--whisper-large-v3-turbo")
    write_whisper(repository / "snapshots" / COMMIT, tensors)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    with dead_server() as address:
        env = user | {"HF_ENDPOINT": address}
        result = cgla("model", "large-v3-turbo", "--quant", "f16", env=env)
    assert Path(result.stdout.strip()).read_bytes() == plain.read_bytes()
