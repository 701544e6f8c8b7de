"""What `pytest --validate` holds Vulkan to: Khronos's validation layer is silent, and spirv-val passes every
module. Both cover the processes that a test starts."""

import fcntl
import os
import subprocess
from contextlib import suppress
from pathlib import Path

LAYER = "VK_LAYER_KHRONOS_validation"
PIPE_BYTES = 1 << 20


class Validation:
    """Make it before Vulkan starts."""

    def __init__(self, folder: Path) -> None:
        # The layer would empty a file each time that a process starts.
        os.mkfifo(folder / "messages")
        self.messages = os.open(folder / "messages", os.O_RDWR | os.O_NONBLOCK)
        fcntl.fcntl(self.messages, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self.modules = folder / "modules"
        settings = folder / "vk_layer_settings.txt"
        settings.write_text(
            f"khronos_validation.log_filename = {folder / 'messages'}\n"
            "khronos_validation.report_flags = error,warn\n"
            "khronos_validation.debug_action = VK_DBG_LAYER_ACTION_LOG_MSG\n"
        )
        os.environ.update(
            VK_INSTANCE_LAYERS=LAYER,
            VK_LAYER_SETTINGS_PATH=str(settings),
            TILEWRIGHT_SPIRV_DIR=str(self.modules),
        )

    @staticmethod
    def is_running() -> bool:
        """The loader passes over a layer that it cannot find."""
        return "libVkLayer_khronos_validation" in Path("/proc/self/maps").read_text()

    def complaints(self) -> str:
        """Those since the last call."""
        found = ""
        with suppress(BlockingIOError):
            found += os.read(self.messages, PIPE_BYTES).decode(errors="replace")
        for module in self.modules.glob("*.spv"):
            command = ["spirv-val", "--target-env", "vulkan1.2", str(module)]
            verdict = subprocess.run(command, capture_output=True, text=True)
            if verdict.returncode:
                found += f"spirv-val refuses {module.name}: {verdict.stderr[:2000]}"
            module.unlink()
        return found
