"""Interrupts, pickling, resource limits and other conditions in which a fit runs."""

import copy
import os
import pickle
import signal
import subprocess
import sys
import threading

import bambi as bmb
import cloudpickle
import joblib
import numpy as np
import pandas as pd
import pytest
from oracles import QUICK_FIT_OPTIONS, build_design_data, build_synthetic_posterior

import bambi_circmix as cm
from bambi_circmix._utils import memory, resources
from bambi_circmix.inference import nutpie_backend, sampling

DATA = build_design_data(120).astype(dict.fromkeys(["light", "dose", "animal", "site"], "category"))
SCRIPT_HEADER = """
import numpy as np, pandas as pd, bambi_circmix as cm
data = pd.DataFrame({"y": np.random.default_rng(0).vonmises(1, 8, 60)})
"""


def run_script(path, body, prelude="", **options):
    path.write_text(prelude + SCRIPT_HEADER + body)
    process = subprocess.run([sys.executable, path], capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


class TestInterrupts:
    @pytest.fixture(autouse=True)
    def default_handler(self):
        """Handle SIGINT even in a shell's background job, which inherits an ignored one."""
        previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        yield
        signal.signal(signal.SIGINT, previous_handler)

    @pytest.fixture
    def interrupted_calls(self, monkeypatch):
        """Send SIGINT soon after nutpie starts a run that would take minutes."""
        calls = []
        sample = nutpie_backend.sample_nuts

        def sample_and_interrupt(posterior_arrays, preconditioner, **settings):
            sample(
                posterior_arrays, preconditioner, **settings | {"draws": 10, "tune": 10}
            )  # compiles
            calls.append(settings)
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
            return sample(posterior_arrays, preconditioner, **settings | {"tune": 10**7})

        monkeypatch.setattr(nutpie_backend, "sample_nuts", sample_and_interrupt)
        return calls

    def test_fit_raises_keyboard_interrupt(self, interrupted_calls):
        handler = signal.getsignal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            cm.Model("y ~ 1", DATA).fit(**QUICK_FIT_OPTIONS)
        assert signal.getsignal(signal.SIGINT) is handler

    def test_many_fits_stop_at_first_interrupt(self, interrupted_calls):
        with pytest.raises(KeyboardInterrupt):
            cm.cross_validate(cm.Model("y ~ 1", DATA), "animal", progressbar=False)
        with pytest.raises(KeyboardInterrupt):
            cm.compare_k("y ~ 1", DATA, [1, 2], progressbar=False)
        assert len(interrupted_calls) == 2

    def test_pymc_sampler_raises_keyboard_interrupt(self):
        def send_interrupt(draw, **_):
            if draw.draw_idx == 30:
                signal.raise_signal(signal.SIGINT)

        with pytest.raises(KeyboardInterrupt):
            cm.Model("y ~ 1", DATA).fit(
                tune=10, inference_method="pymc", callback=send_interrupt, **QUICK_FIT_OPTIONS
            )


def round_trip_joblib(value, directory):
    joblib.dump(value, directory / "value.joblib")
    return joblib.load(directory / "value.joblib")


ROUND_TRIPS = {
    "pickle": lambda value, _: pickle.loads(pickle.dumps(value)),
    "deepcopy": lambda value, _: copy.deepcopy(value),
    "cloudpickle": lambda value, _: cloudpickle.loads(cloudpickle.dumps(value)),
    "joblib": round_trip_joblib,
}


@pytest.mark.parametrize("round_trip", ROUND_TRIPS.values(), ids=ROUND_TRIPS)
class TestPickling:
    @pytest.mark.parametrize("model_class", [cm.Model, bmb.Model])
    def test_model_keeps_functions_priors_and_aliases(self, round_trip, model_class, tmp_path):
        formula = bmb.Formula("y ~ double(x) + bs(day, df=3) + (x|animal)", "kappa ~ C(light, Sum)")
        model = model_class(
            formula,
            DATA,
            cm.vonmises_uniform(),
            priors={"weight": bmb.Prior("Beta", alpha=5, beta=1)},
            extra_namespace={"double": lambda x: 2 * x},
        )
        model.set_alias({"kappa": {"Intercept": "base"}})
        model.build()
        idata = build_synthetic_posterior(model, draws=200)
        restored = round_trip(model, tmp_path)
        assert str(restored) == str(model)
        pd.testing.assert_frame_equal(
            cm.membership(restored, idata, data=DATA[:5]),
            cm.membership(model, idata, data=DATA[:5]),
        )
        assert "base" in restored.backend.model.named_vars

    def test_comparison_keeps_table_and_recommended_fit(self, round_trip, tmp_path):
        result = cm.compare_k("y ~ 1", DATA, [0, 1], uniform=True, **QUICK_FIT_OPTIONS)
        restored = round_trip(result, tmp_path)
        pd.testing.assert_frame_equal(restored.table, result.table)
        pd.testing.assert_frame_equal(
            cm.components(*restored.recommended), cm.components(*result.recommended)
        )


class TestLimits:
    @pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
    def test_sampler_uses_cores_of_affinity_mask(self, monkeypatch):
        monkeypatch.setattr(os, "cpu_count", lambda: 64)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3})
        core_counts = []
        run_nuts = sampling._run_nuts

        def record_cores(*args, **settings):
            core_counts.append(settings["cores"])
            return run_nuts(*args, **settings)

        monkeypatch.setattr(sampling, "_run_nuts", record_cores)
        cm.Model("y ~ 1", DATA).fit(random_seed=0, progressbar=False)
        assert core_counts == [1]

    @pytest.mark.parametrize(
        ("membership", "limit_file"),
        [
            ("0::/job/step", "job/memory.max"),
            ("4:memory:/job/step\n3:cpu:/other", "memory/job/step/memory.limit_in_bytes"),
        ],
    )
    def test_cgroup_memory_limit_applies(self, membership, limit_file, tmp_path, monkeypatch):
        (tmp_path / "cgroup").write_text(membership)
        (tmp_path / "memory.max").write_text("max\n")
        (tmp_path / limit_file).parent.mkdir(parents=True)
        (tmp_path / limit_file).write_text("100000000\n")
        monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
        monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
        memory.validate_memory_size(6e6, "This", "")
        with pytest.raises(MemoryError):
            memory.validate_memory_size(7e6, "This", "")


def test_package_runs_without_cache_directory(tmp_path):
    """Numba's test of a directory fails here as it does in a read-only one."""
    prelude = """
import sys, bambi
from numba.core.caching import _CacheLocator
def raise_permission_error(self):
    raise PermissionError
_CacheLocator.ensure_cache_path = raise_permission_error
"""
    body = """
from bambi_circmix._utils import jit
from bambi_circmix.summaries.intervals import summarize_draws
print(jit.CAN_CACHE, summarize_draws(np.arange(5.0), 0.5).tolist())
assert "pytensor.link.numba.cache" not in sys.modules  # it writes to the home directory
"""
    assert run_script(tmp_path / "script.py", body, prelude) == "False [2.0, 1.0, 3.0]\n"


def test_pymc_sampler_starts_no_child_process(tmp_path):
    """An unguarded script runs once, in a process that may have no children, as on Dask."""
    body = """
import multiprocessing
multiprocessing.current_process()._config["daemon"] = True
print("started")
idata = cm.Model("y ~ 1", data).fit(50, 50, inference_method="pymc", progressbar=False)
print(idata["posterior"].sizes["chain"])
"""
    assert run_script(tmp_path / "script.py", body) == "started\n4\n"


def test_unsupported_prior_warning_names_term(monkeypatch):
    class SampledGraphError(Exception):
        pass

    def raise_sampled_graph_error(*_):
        raise SampledGraphError

    monkeypatch.setattr("bambi_circmix.model.fit.sample_with_pymc", raise_sampled_graph_error)
    prior = bmb.Prior("Laplace", mu=0, b=bmb.Prior("HalfNormal", sigma=1))
    model = cm.Model(
        bmb.Formula("y ~ x", "weight ~ (1|site)"), DATA, priors={"weight": {"1|site": prior}}
    )
    message = r"prior of 'weight_1\|site' \(Laplace: .* not normal\), so this fit runs on PyMC"
    with pytest.warns(cm.MixtureWarning, match=message), pytest.raises(SampledGraphError):
        model.fit(**QUICK_FIT_OPTIONS)


def test_struct_larger_than_buffer_raises(monkeypatch):
    monkeypatch.setattr(nutpie_backend, "_BUFFER_LENGTH", 8)
    with pytest.raises(ValueError, match="smaller than the model's struct"):
        cm.Model("y ~ 1", DATA).fit(**QUICK_FIT_OPTIONS)


def test_comparison_counts_rows_above_pareto_k_threshold(monkeypatch):
    scores = pd.DataFrame({"elpd": -1.0, "pareto_k": np.resize([0.1, 0.65], len(DATA)), "n": 1})
    monkeypatch.setattr("bambi_circmix.comparison.ranking.compute_loo_table", lambda _: scores)
    for draws, is_flagged in ((150, True), (2000, False)):
        table = cm.compare_k(
            "y ~ 1", DATA, [1], uniform=True, **QUICK_FIT_OPTIONS | {"draws": draws}
        ).table
        assert ("pareto_k (60 rows)" in table.findings.item()) == is_flagged
