"""A local Spark that stays on loopback, for benchmarks and tests."""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import thsub_engine

SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.sql.shuffle.partitions": "2",
}


@contextmanager
def local_spark(**settings):
    from pyspark.sql import SparkSession

    environment = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "PYSPARK_PYTHON": sys.executable,
        "PYTHONPATH": str(Path(thsub_engine.__file__).resolve().parents[1]),
    }
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, environment):
        settings = SETTINGS | {"spark.sql.warehouse.dir": scratch} | settings
        with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
            session.sparkContext.setLogLevel("ERROR")
            yield session
