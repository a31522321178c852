"""Compute the spectra, peaks and band powers of a batch of signals."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, integrate, signal

from sparkfs.aggregates.indexing import expand_ranges
from sparkfs.errors import SparkfsError
from sparkfs.features.tasks.arrays import (
    CHUNK_VALUES,
    build_list_array,
    flatten_lists,
    iter_finite_signals,
)

_BIN_TOLERANCE = 1e-9
_MIN_RELATIVE_PEAK = 1e-12  # of the largest amplitude; a lower peak is rounding error


@dataclass(frozen=True)
class SpectrumFunction:
    """Compute each signal's `spectrum`, and its `peaks` as alternating frequencies and heights."""

    column: str
    sample_rate: float
    length: int
    allows_resizing: bool  # whether a signal of another length is truncated or padded, or raises an error
    frequency_count: int
    taper: str
    is_amplitude: bool  # otherwise the spectrum is of power
    peak_count: int

    def __call__(self, column: pa.ListArray) -> pa.StructArray:
        values, starts, lengths = flatten_lists(column)
        other_lengths = lengths[(lengths > 0) & (lengths != self.length)]
        if len(other_lengths) and not self.allows_resizing:
            raise SparkfsError(
                f"Column {self.column!r} holds signals of {self.length:,} and of {other_lengths[0]:,} "
                "samples. Set length to truncate or zero-pad them to one length."
            )
        rows = np.flatnonzero(lengths)
        spectra = np.empty((len(rows), self.frequency_count))
        peaks = np.empty((len(rows), 2 * self.peak_count))
        is_finite = np.zeros(len(rows), bool)
        truncated_lengths = np.minimum(lengths[rows], self.length)
        for indices, signals in iter_finite_signals(values, starts[rows], truncated_lengths, self.length):
            spectra[indices], peaks[indices] = self._compute_spectra_and_peaks(signals)
            is_finite[indices] = True
        if not is_finite.all():
            spectra = spectra[is_finite]
            peaks = peaks[is_finite]
        is_valid = np.zeros(len(column), bool)
        is_valid[rows[is_finite]] = True
        fields = [
            build_list_array(matrix.ravel(), is_valid * matrix.shape[1], is_valid)
            for matrix in (spectra, peaks)
        ]
        return pa.StructArray.from_arrays(fields, ["spectrum", "peaks"])

    def _compute_spectra_and_peaks(self, signals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The mean is subtracted, so that it neither leaks nor hides a low-frequency peak. It goes in bin 0.
        taper = signal.get_window(self.taper, signals.shape[1])
        heights = _compute_periodogram(signals, taper / taper.sum(), self.length)
        heights = heights[:, : self.frequency_count + 1]  # the extra bin decides if the last is a peak
        if self.is_amplitude:
            heights[:, 1 : (self.length + 1) // 2] *= 2  # a sine's power is half its amplitude squared
            np.sqrt(heights, out=heights)
        exponent = 1 if self.is_amplitude else 2
        mean_heights = np.abs(signals.mean(axis=1)) ** exponent
        heights[:, 0] = 0
        min_heights = np.maximum(heights.max(axis=1), mean_heights) * _MIN_RELATIVE_PEAK**exponent
        peaks = self._find_top_peaks(heights, min_heights)
        heights[:, 0] = mean_heights
        return heights[:, : self.frequency_count], peaks

    def _find_top_peaks(self, heights: np.ndarray, min_heights: np.ndarray) -> np.ndarray:
        """Find each row's highest local maxima above its entry in `min_heights`, padded with NaN."""
        is_peak = np.zeros(heights.shape, bool)
        is_peak[:, 1:] = heights[:, 1:] > heights[:, :-1]
        is_peak[:, :-1] &= heights[:, :-1] >= heights[:, 1:]
        remaining = (heights * is_peak)[:, : self.frequency_count]
        rows = np.arange(len(heights))
        peaks = np.empty((len(heights), self.peak_count, 2))
        for rank in range(self.peak_count):
            highest = remaining.argmax(axis=1)
            peaks[:, rank, 0] = highest * self.sample_rate / self.length
            peaks[:, rank, 1] = remaining[rows, highest]
            remaining[rows, highest] = 0
        peaks[peaks[:, :, 1] <= min_heights[:, np.newaxis]] = np.nan
        return peaks.reshape(len(heights), -1)


@dataclass(frozen=True)
class BandPowerFunction:
    """Compute each row's `windows`: for each window, the power of every channel in every band, or NaN."""

    sample_rate: float
    bands: tuple[tuple[float, float], ...]
    segment_length: int
    is_relative: bool
    window_length: int | None  # None: a whole array is one window
    hop_length: int  # the samples between the starts of consecutive windows

    def compute_from_arrays(self, *channels: pa.ListArray) -> pa.StructArray:
        """Compute the powers from one list array of signals for each channel."""
        flattened = [flatten_lists(channel) for channel in channels]
        max_lengths = np.max([lengths for _, _, lengths in flattened], axis=0)
        if self.window_length:
            window_counts = np.maximum((max_lengths - self.window_length) // self.hop_length + 1, 0)
        else:
            window_counts = np.sign(max_lengths)
        rows = np.repeat(np.arange(len(window_counts)), window_counts)
        offsets = expand_ranges(np.zeros_like(window_counts), window_counts) * self.hop_length
        powers = []
        for values, starts, lengths in flattened:
            window_lengths = lengths[rows]
            if self.window_length:
                is_complete = offsets + self.window_length <= window_lengths
                window_lengths = np.where(is_complete, self.window_length, 0)
            powers.append(self._compute_powers(values, starts[rows] + offsets, window_lengths))
        return _build_windows_struct(powers, window_counts)

    def compute_from_samples(self, channel_count: int, windows: pa.ListArray) -> pa.StructArray:
        """Compute the powers from each window's unordered samples: a position, then the channel values."""
        assert self.window_length is not None
        samples = windows.flatten().to_numpy(zero_copy_only=False)
        samples = samples.reshape(-1, self.window_length, channel_count + 1)
        rows = np.arange(len(samples))
        positions = samples[:, :, 0].astype(np.intp)
        lengths = np.full(len(samples), self.window_length)
        ordered = np.empty(positions.shape)
        powers = []
        for channel in range(1, channel_count + 1):
            ordered[rows[:, np.newaxis], positions] = samples[:, :, channel]
            powers.append(self._compute_powers(ordered.ravel(), rows * self.window_length, lengths))
        return _build_windows_struct(powers, windows.is_valid().to_numpy(zero_copy_only=False))

    def _compute_powers(self, values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        powers = np.full((len(starts), len(self.bands)), np.nan)
        for indices, signals in iter_finite_signals(values, starts, lengths):
            segment_length = min(self.segment_length, signals.shape[1])
            taper, weights = _compute_taper_and_band_weights(self.sample_rate, self.bands, segment_length)
            integrals = _compute_welch_density(signals, taper) @ weights
            powers[indices] = integrals[:, :-1]
            if self.is_relative:
                total_power = integrals[:, -1]
                has_variance = (total_power > 0) & (np.ptp(signals, axis=1) > 0)
                powers[indices] /= np.where(has_variance, total_power, np.nan)[:, np.newaxis]
        return powers


def get_band_slice(low: float, high: float, sample_rate: float, length: int) -> slice:
    """Return the bins from `low` to `high` Hz inclusive, in the spectrum of `length` samples."""
    first = int(np.ceil(low * length / sample_rate - _BIN_TOLERANCE))
    last = int(np.floor(high * length / sample_rate + _BIN_TOLERANCE))
    return slice(first, min(last, length // 2) + 1)


def _compute_periodogram(signals: np.ndarray, taper: np.ndarray, length: int) -> np.ndarray:
    """Compute one-sided powers of the centered last axis. `scipy.signal` takes several times as long."""
    centered = signals - signals.mean(axis=-1, keepdims=True)
    centered *= taper
    spectrum = fft.rfft(centered, length)
    power = spectrum.real**2 + spectrum.imag**2
    power[..., 1 : (length + 1) // 2] *= 2
    return power


def _compute_welch_density(signals: np.ndarray, taper: np.ndarray) -> np.ndarray:
    """Average the periodograms of segments that overlap by half, in chunks to bound the memory."""
    length = len(taper)
    segments = sliding_window_view(signals, length, axis=1)[:, :: length - length // 2]
    segment_count = segments.shape[1]
    chunk_size = max(2 * CHUNK_VALUES // length, 1)
    chunks = (segments[:, start : start + chunk_size] for start in range(0, segment_count, chunk_size))
    return sum(_compute_periodogram(chunk, taper, length).sum(axis=1) for chunk in chunks) / segment_count


@lru_cache(maxsize=1)
def _compute_taper_and_band_weights(
    sample_rate: float, bands: tuple[tuple[float, float], ...], segment_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Compute a Hann taper scaled to give densities, and integration weights by frequency bin and band.

    The last column of the weights integrates the whole spectrum.
    """
    taper = signal.get_window("hann", segment_length)
    weights = np.zeros((segment_length // 2 + 1, len(bands) + 1))
    for index, (low, high) in enumerate((*bands, (0, sample_rate))):
        band_weights = weights[get_band_slice(low, high, sample_rate, segment_length), index]
        if len(band_weights) > 1:
            band_weights[:] = _compute_simpson_weights(len(band_weights)) * sample_rate / segment_length
        else:
            weights[:, index] = np.nan
    return taper / np.sqrt(sample_rate * taper @ taper), weights


def _compute_simpson_weights(point_count: int) -> np.ndarray:
    """Compute SciPy's weights. All but the first and the last three alternate, so 7 points determine them."""
    base_count = min(point_count, 6 + point_count % 2)
    weights = integrate.simpson(np.eye(base_count))
    return np.concatenate([weights[:1], np.tile(weights[1:3], (point_count - base_count) // 2), weights[1:]])


def _build_windows_struct(channel_powers: list[np.ndarray], window_counts: np.ndarray) -> pa.StructArray:
    windows = build_list_array(np.hstack(channel_powers), window_counts)
    return pa.StructArray.from_arrays([windows], ["windows"])
