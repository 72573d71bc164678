"""The `cuda` device, on CuPy. Neither CuPy nor the back end loads before a program asks for the device."""

from danlu._core.devices import RESOLVERS, device


def _resolve(place: device) -> device:
    from danlu._devices.cuda import driver

    return driver.resolve(place)


RESOLVERS["cuda"] = _resolve
