"""One translation for each op. A standard op that has none is expanded from its function body, if it has one."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
