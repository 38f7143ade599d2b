"""A save replaces the file atomically."""

import copy
import os
import signal
import subprocess
import sys

import pytest

import streamfit as sf
from streamfit.checkpoint import dumps
from tests.regression_data.cases import create_trained_model
from tests.regression_data.files import FIXTURE_DIRECTORY


def test_failed_save_leaves_only_the_old_file(tmp_path):
    class Custom(sf.RobustRLS):
        pass

    path, model = tmp_path / "model", create_trained_model()
    sf.save(model, path)
    unsavable = copy.deepcopy(model)
    unsavable.learn_one({object(): 1.0}, 1.0)
    for arguments, message in [
        ((unsavable, path), "feature name of type object"),
        ((Custom(), path), "not a Custom"),
        ((sf.Despiker() | model, path), "not a Pipeline"),
        ((model, path, {"when": object()}), "JSON"),
    ]:
        with pytest.raises(TypeError, match=message):
            sf.save(*arguments)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == dumps(model)


def test_save_error_names_the_target_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.model'"):
        sf.save(create_trained_model(), tmp_path / "absent" / "model")
    with pytest.raises(OSError, match="not a regular file"):
        sf.save(create_trained_model(), tmp_path)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
def test_save_preserves_permissions_and_symbolic_links(tmp_path):
    path, link = tmp_path / "model", tmp_path / "latest"
    sf.save(sf.RobustRLS(), path)
    path.chmod(0o640)
    link.symlink_to(path)
    sf.save(create_trained_model(), link)
    assert link.is_symlink()
    assert (path.stat().st_mode & 0o777, sf.load(path).n_seen) == (0o640, 100)


BLOCKED_SAVE_PROGRAM = """
import sys, zipfile, streamfit

def write_and_block(archive, name, text):
    archive.fp.write(text.encode() * 1000)
    print("half written", flush=True)
    sys.stdin.read()

zipfile.ZipFile.writestr = write_and_block
streamfit.save(streamfit.RobustRLS(), sys.argv[1])
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_kill_during_a_save_leaves_the_last_checkpoint_intact(tmp_path):
    path, model = tmp_path / "model", create_trained_model()
    sf.save(model, path)
    command, pipe = [sys.executable, "-c", BLOCKED_SAVE_PROGRAM, path], subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, cwd=FIXTURE_DIRECTORY.parents[1]
    ) as process:
        assert process.stdout.readline() == b"half written\n"
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert dumps(sf.load(path)) == dumps(model)
