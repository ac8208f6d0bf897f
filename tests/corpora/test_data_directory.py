"""The Kaldi data directories that stage 1 writes."""

from espnet_plugins.corpora.data_directory import PreparedClip, write_data_directory


def test_spk2utt_lists_utterances_in_the_order_of_utt2spk(tmp_path):
    captions = ["a bell"] * 12
    clips = [PreparedClip(name, name, "a.wav", captions, captions, "0", 1, None) for name in "ba"]
    write_data_directory(tmp_path / "data", clips)
    spk2utt_lines = (tmp_path / "data/spk2utt").read_text().splitlines()
    # Kaldi's validate_data_dir.sh expands spk2utt in this way, and compares it with utt2spk.
    expanded_lines = [
        f"{utterance} {speaker}"
        for speaker, *utterances in map(str.split, spk2utt_lines)
        for utterance in utterances
    ]
    assert expanded_lines == (tmp_path / "data/utt2spk").read_text().splitlines()
