import re
import subprocess
import sys

from examples import flight_pictures, tuning_front


def test_the_tuning_example_tells_each_change_of_the_true_front(tmp_path):
    command = [sys.executable, tuning_front.__file__, "--trials", "25", "--plot", tmp_path / "front.png"]
    front = set()
    for sign, trial in re.findall(r"([-+]) trial (\d+)", subprocess.check_output(command, text=True)):
        (front.add if sign == "+" else front.remove)(int(trial))
    data = tuning_front.delay_data()
    points = [(trial["units"], trial["error"]) for trial in (tuning_front.run_trial(n, *data) for n in range(25))]
    assert front == {
        n for n, p in enumerate(points) if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)
    }
    assert (tmp_path / "front.png").read_bytes().startswith(b"\x89PNG")


def test_the_flight_pictures_are_drawn(tmp_path):
    flight_pictures.draw(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["front.png", "parallel.png", "ranking.png"]
