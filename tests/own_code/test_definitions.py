from visionrig.own_code.definitions import as_module


def stored(definition):
    """What another process makes of the module that a run would store."""
    namespace = {}
    exec(as_module("made", definition), namespace)
    return namespace["made"]


def test_a_stored_definition_has_the_defaults_and_attributes_that_the_live_one_has():
    made = []
    for k, act in ((1, abs), (50, float)):

        def scaled(x, k=k, *, act=act):
            return k * act(x)

        made.append(scaled)

    class Scaled:
        k = 1

        def __call__(self, x):
            return self.k * x

    Scaled.k = 7
    assert [stored(each)(-2) for each in made] == [2, -100]
    assert stored(Scaled)()(2) == 14


def test_a_list_that_is_only_appended_to_is_no_part_of_the_code_but_one_that_is_read_is():
    seen = []

    def collecting(x):
        seen.append(x)

    def reading(x):
        seen.append(x)
        return len(seen)

    before = as_module("made", collecting)
    collecting(1)
    assert as_module("made", collecting) == before
    assert stored(reading)(1) == 2
