"""A Spark session for tests and benchmarks, bound to the loopback interface."""

import contextlib
import os
import sys
from pathlib import Path
from unittest import mock

from pyspark.sql import SparkSession

LOOPBACK = "127.0.0.1"


@contextlib.contextmanager
def create_local_session(directory, cores=1):
    environment = {
        "SPARK_LOCAL_IP": LOOPBACK,
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "PYSPARK_PYTHON": sys.executable,
        "PYTHONPATH": str(Path(__file__).resolve().parents[2]),
    }
    options = {
        "spark.master": f"local[{cores}]",
        "spark.driver.host": LOOPBACK,
        "spark.driver.bindAddress": LOOPBACK,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(Path(directory, "warehouse")),
    }
    with (
        mock.patch.dict(os.environ, environment),
        SparkSession.builder.config(map=options).getOrCreate() as session,
    ):
        yield session
