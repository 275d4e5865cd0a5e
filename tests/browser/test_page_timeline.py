from looking import find, in_view, names, press, text
from traces import build, chain


def test_play_has_a_speed_and_the_view_follows(show_stopped):
    page = show_stopped(build(chain(200), attention=False))
    press(page, "p")
    page.clock.run_for(1000)
    assert text(page, "#summary") == "Iteration 10 of 201"

    page.select_option("#speed", "100")
    page.clock.run_for(400)
    assert text(page, "#summary") == "Iteration 50 of 201"
    assert in_view(page, "n48")

    page.uncheck("#follow")
    page.clock.run_for(2000)
    assert text(page, "#summary") == "Iteration 201 of 201, converged"
    assert text(page, "#play") == "Play"
    assert in_view(page, "n48")


def test_moving_the_slider_pauses_play(show_stopped):
    page = show_stopped(build(chain(8)))
    page.click("#play")
    assert (text(page, "#summary"), text(page, "#play")) == ("Iteration 0 of 9", "Pause")
    page.fill("#slider", "3")
    page.clock.run_for(5000)
    assert (text(page, "#summary"), text(page, "#play")) == ("Iteration 3 of 9", "Play")


def test_back_returns_to_the_same_iteration_and_node(show):
    page = show(build(chain(8)))
    find(page, "n5")
    page.fill("#slider", "3")
    show(build({"elsewhere": 1}))
    page.go_back()
    assert page.input_value("#slider") == "3"
    assert text(page, "#summary") == "Iteration 3 of 9"
    assert names(page, ".node.right") == ["n0", "n1", "n2"]
    assert names(page, ".selected") == ["n5"]
