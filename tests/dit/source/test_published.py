"""The published manifest and the golden weights, from $TRELLIS_TEST_DATA."""

import json

from dit_weights import assert_holds, dit, read, refusal
from support.product import assert_names
from support.raw_tensors import read_arrays

SAMPLE = "samples/lito-dit-manifest.json"


def test_the_script_places_every_blob_as_the_published_pack_does(test_data):
    published, planned = (
        json.loads((test_data / SAMPLE).read_text()),
        dit.plan_manifest(dit.Sizes()),
    )
    for shard in published["shards"]:
        del shard["sha256"]
    assert planned | {"upstreamRevision": None} == published | {"upstreamRevision": None}
    assert list(planned["tensors"]) == list(published["tensors"])


def test_the_published_manifest_opens_and_lacks_only_its_shards(test_data):
    assert_names(refusal(test_data / SAMPLE), "stage-000.bin", "No such file")


def test_the_golden_weights_come_out_as_stored(test_data):
    path = test_data / "lito-golden/weights.safetensors"
    values = {name: stored.ravel() for name, stored in read_arrays(path).items()}
    found = read(path)
    assert found["heads"] == 4
    assert_holds(found, dit.Sizes(dim=256, blocks=2, ffn_dim=768, tokens=77, cond_dim=128), values)
