"""What a launch finds out about a real GPU host, and what it brings there. Wrappers stand in for SSH."""

import json

from programs import vendor_library_folders


def check_hosts(programs, _):
    model = programs.scratch / "llama"

    def generate(*options, **environment):
        request = ("--prompt-ids", "1,5,9", "--max-new-tokens", 8, "--ignore-eos")
        return programs.lockstep("generate", model, *request, *options, **environment)

    def hostfile(name, count, settings="", more=""):
        file = programs.scratch / f"{name}.hosts"
        wrapper = f"env XDG_CACHE_HOME={programs.scratch / name} {settings}"
        file.write_text("".join(f'host{n} slots=1 ssh=no wrapper="{wrapper}" {more}\n' for n in range(count)))
        return ("--hostfile", file)

    def expect_same(done, description):
        same = done.returncode == 0 and json.loads(done.stdout)["logits_digest"] == digest
        programs.expect(same, f"{description} {'' if same else done.stderr[-700:]}")

    def doctor(description, wanted, *options):
        done = programs.lockstep("doctor", model, *options)
        details = [f"{check['name']}: {check['detail']}" for check in json.loads(done.stdout)["checks"]]
        programs.expect(done.returncode == 0 and wanted in str(details), f"doctor {description}: {details}")

    digest = json.loads(generate().stdout)["logits_digest"]
    doctor("of two ranks", "gathered the right values with NCCL", "--ranks", 2)

    own_loader = hostfile("own", 1, "LOCKSTEP_OWN_LOADER=1")
    doctor("with the bundle's loader", "from the bundle", *own_loader)
    expect_same(generate(*own_loader), "the bundle's own loader")
    expect_same(generate("--ranks", 2, LOCKSTEP_LIBRARY_PATH=":".join(vendor_library_folders())), "wheels alone")

    bare = hostfile("bare", 2, more="env=LOCKSTEP_LIBRARY_PATH=/none")
    expect_same(generate(*bare), "a stage on each of two hosts that have no NCCL")
    refused = generate(*bare, "--stages", 1)
    programs.expect(refused.returncode == 1 and "libnccl" in refused.stderr, f"no NCCL: {refused.stderr[-300:]!r}")
    expect_same(generate(*bare, "--stages", 1, "--copy-libraries"), "libraries copied to hosts that have none")
