from interface import interface, promised


def test_the_public_interface_is_the_one_promised():
    today = interface()
    assert sorted(promised() - today) == [], "programs written against a release would break"
    assert sorted(today - promised()) == [], "new public names are for ever; record them with python tests/interface.py"
