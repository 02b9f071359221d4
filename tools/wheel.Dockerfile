# Where cibuildwheel builds. The manylinux images' own fmt is too old, and this is the system that CI tests.
FROM python:3.10-bookworm
COPY debian-packages.txt /
RUN apt-get update && apt-get install -y --no-install-recommends $(sed -n 's/^build: //p' /debian-packages.txt)
RUN pip install auditwheel build patchelf virtualenv
# cibuildwheel builds with the first, and runs its own helpers with the second.
RUN mkdir /opt/python && ln -s /usr/local /opt/python/cp310-cp310 && ln -s /usr/local /opt/python/cp39-cp39
