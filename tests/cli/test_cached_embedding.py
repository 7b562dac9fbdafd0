import pytest

from hpcrec.cli.parser import parse
from hpcrec.cli.settings import train_config
from hpcrec.errors import InputError

ITS_MODEL = "--embedding-dim 128 --dense-arch-layer-sizes 512,256,128 "
ITS_MODEL += "--over-arch-layer-sizes 1024,1024,512,256,1"


def config(flags, say=lambda line: None):
    return train_config(parse(["train", *flags.split()]), say).pinned(ranks=4)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (
            "--dataset_dir d --learning_rate 1. --batch_size 16384 --use_sparse_embed_grad "
            "--use_cache --use_freq --profile_dir p --buffer_size 0 --use_overlap --cache_sets 177",
            "--dataset-dir d --optimizer sgd --global-batch-size 16384 --profile-dir p "
            "--buffer-size 0 --cache-rows 177 --eviction dataset",
        ),
        (
            "--pin_memory --shuffle_batches --learning_rate 5e-2 --batch_size 64 --use_cache "
            "--use_freq --use_lfu --use_tablewise --eval_acc --use_cache_mgr_async_copy "
            "--cache_ratio 0.1 --prefetch_num 16 --warmup_ratio 0.5 --memory_fraction 0.9",
            "--pin-memory --shuffle-batches --optimizer sgd --learning-rate 0.05 --batch-size 16 "
            "--sharding table --cache-ratio 0.1 --lookahead 16 --warmup-ratio 0.5 "
            "--memory-fraction 0.9",
        ),
        ("--use_overlap --use_lfu", "--no-cache --warmup-ratio 0"),
        ("--use_lfu --use_freq --cache_sets 5 --cache_lines 2", "--cache-rows 10"),
        (
            "--use_cache --use_lfu --use_freq --use_distributed_dataloader --batch_size 8 "
            "--buffer_size 1",
            "--global-batch-size 32 --buffer-size 0",
        ),
    ],
)
def test_its_command_lines_keep_their_meaning(theirs, ours):
    assert config(theirs) == config(f"{ours} {ITS_MODEL}")


def test_the_translation_is_printed_only_for_its_own_flags():
    said = []
    shared = config(
        "--batch_size 8 --dataset_dir d --warmup_ratio 0.5 --buffer_size 1", said.append
    )
    assert (said, shared.reader.global_batch_size) == ([], 32)
    config("--batch_size 8 --cache_sets 9 --use_overlap", said.append)
    assert "  --batch_size 8 -> --global-batch-size 8" in said
    assert "  --cache_sets 9 -> --cache-rows 9" in said
    assert "  --use_overlap -> always so" in said
    assert "--embedding-dim 128" in said[-1]


def test_the_translation_comes_before_an_error_that_names_our_flags():
    said = []
    with pytest.raises(InputError, match="--lookahead takes"):
        config("--prefetch_num -1", said.append)
    assert "  --prefetch_num -1 -> --lookahead -1" in said


def test_a_recipe_overrides_its_defaults_but_not_its_flags(tmp_path):
    (tmp_path / "r.toml").write_text("over_arch_layer_sizes = [4, 1]\ncache_ratio = 0.5")
    assert config(f"--recipe {tmp_path}/r.toml --use_lfu").cache.cache_ratio == 0.5
    mixed = config(f"--recipe {tmp_path}/r.toml --cache_sets 7")
    assert (mixed.model.over_arch_layer_sizes, mixed.cache.total_slots(100)) == ((4, 1), 7)


def test_two_spellings_that_disagree_are_refused():
    with pytest.raises(InputError, match="--cache_sets 5 means --cache-rows 5, but --cache-rows 6"):
        config("--cache_sets 5 --cache-rows 6")
    with pytest.raises(InputError, match="exclude each other"):
        config("--use_cache --no-cache")
