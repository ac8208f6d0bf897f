# The Zenodo records that stage 1 downloads, with the MD5 checksum of each file.
# `gigabytes` estimates a record's disk usage, including extracted audio and features.
clotho_v2:
  record: 4783391
  gigabytes: 17
  files:
    clotho_captions_development.csv: d4090b39ce9f2491908eebf4d5b09bae
    clotho_captions_validation.csv: 5879e023032b22a2c930aaa0528bead4
    clotho_captions_evaluation.csv: 1b16b9e57cf7bdb7f13a13802aeb57e2
    clotho_audio_development.7z: c8b05bc7acdb13895bb3c6a29608667e
    clotho_audio_validation.7z: 7dba730be08bada48bd15dc4e668df59
    clotho_audio_evaluation.7z: 4569624ccadf96223f19cb59fe4f849f
clotho_v1:
  record: 3490684
  gigabytes: 12
  files:
    clotho_captions_development.csv: dd568352389f413d832add5cf604529f
    clotho_captions_evaluation.csv: 1b16b9e57cf7bdb7f13a13802aeb57e2
    clotho_audio_development.7z: e3ce88561b317cc3825e8c861cae1ec6
    clotho_audio_evaluation.7z: 4569624ccadf96223f19cb59fe4f849f
pann:
  record: 3987831
  gigabytes: 0.1
  files:
    Cnn10_mAP=0.380.pth: bfb1f1f9968938fa8ef4012b8471f5f6
atcnn:
  record: 5090473
  gigabytes: 0.1
  files:
    cnn10_unbalanced.pth: null  # checksum unknown; keys and shapes are validated on loading
