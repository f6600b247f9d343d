import plugins
import pytest

from visionrig.distributed.spawn import spawn
from visionrig.errors import UserError
from visionrig.system.signals import never


@pytest.mark.slow
def test_a_death_is_named_as_the_cause_even_if_word_of_it_comes_second():
    with pytest.raises(UserError, match=r"Rank 1 died \(status 9\)"):
        spawn(plugins.die_a_moment_after_the_other_has_noticed, 2, never)
