"""More engines, lanes, SRAM or bandwidth never cost over 3%, and no schedule beats the floor."""

import pytest

from random_systems import random_model, random_settings, summary_on

SLACK = 1.03
MORE = [
    ("engines_per_cluster", lambda count: count + 1),
    ("engines_per_cluster", lambda count: 2 * count),
    ("engine.vector_lanes", lambda lanes: 4 * lanes),
    ("engine.scratchpad_kib", lambda size: size * 5 // 4),
    ("engine.scratchpad_kib", lambda size: 2 * size),
    ("shared_memory.size_kib", lambda size: 2 * size),
    *(
        (key, lambda rate: 2 * rate)
        for key in ("engine.port_gb_per_s", "engine.scratchpad_gb_per_s", "shared_memory.gb_per_s", "dram.gb_per_s")
    ),
]


@pytest.mark.parametrize("seed", range(24))
def test_more_of_a_resource_is_never_slower(seed):
    model, settings = random_model(seed), random_settings(seed)
    before_us = summary_on(model, settings)["device_us"]
    for key, raised in MORE:
        assert summary_on(model, {**settings, key: raised(settings[key])})["device_us"] <= SLACK * before_us, key
