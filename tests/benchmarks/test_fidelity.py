import pytest
import torch as th
from click.testing import CliRunner

from benchmarks import fidelity
from sb3_banana import evaluate
from tests.analysis.samples import cli, stack


@pytest.mark.parametrize(("offset", "verdict", "exit_code"), [(0.25, "met", 0), (0.32, "MISSED", 1)])
def test_the_benchmark_judges_test_agents_and_leaves_out_what_it_cannot_import(tmp_path, offset, verdict, exit_code):
    cli("export", "ddqn", "-o", tmp_path / "good.pth")
    th.save(stack(8, 4).state_dict(), tmp_path / "lander.pth")
    (tmp_path / "index.csv").write_text(
        "file,real_score,measured_as,episodes,epsilon,repo\n"
        f"good.pth,{evaluate('ddqn', 4, epsilon=0.1).mean + offset},test,100,0.1,a/b\n"
        "good.pth,1,training,100,0,a/b\n"
        "lander.pth,200,test,100,0,a/c\n"
    )
    result = CliRunner().invoke(fidelity.main, [str(tmp_path), "--episodes", "4"], catch_exceptions=False)
    assert f"1 test agents: mean absolute error {offset}, bias -{offset}" in result.stdout
    assert "8 inputs" in result.stdout and f": {verdict}" in result.stdout
    assert result.exit_code == exit_code
