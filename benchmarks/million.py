"""Go from a DataFrame to membership, with a treatment and (1|animal) on every parameter.

python benchmarks/million.py [--animals 1000] [--each 1000]
"""

import argparse
import resource
import time

from experiments import FULL_FORMULA, simulate_experiment

import bambi_circmix as cm

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--animals", type=int, default=1000)
    parser.add_argument("--each", type=int, default=1000)
    args = parser.parse_args()
    data = simulate_experiment(args.animals, args.each)
    start_time = time.perf_counter()

    def report_progress(step):
        peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # the unit on Linux
        seconds = time.perf_counter() - start_time
        print(f"{step} after {seconds:.0f} s, at most {peak_kib * 1024 / 1e6:.0f} MB")

    model = cm.Model(FULL_FORMULA, data, family="vonmises_mixture2")
    report_progress("built")
    idata = model.fit(random_seed=0, progressbar=False)
    report_progress("fitted")
    cm.membership(model, idata)
    report_progress("membership")
    print(cm.summary(model, idata, groups=False).round(3).to_string())
