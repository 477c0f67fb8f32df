"""The one training loop, its loss terms and its batched augmentation."""
