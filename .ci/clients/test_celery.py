"""A Celery worker whose broker is the node at $ENDPOINT. It also loads this file, for the task."""

import os
import subprocess
import sys
import time
import unittest

import boto3
from celery import Celery

endpoint = os.environ["ENDPOINT"]
app = Celery(broker=endpoint.replace("http://", "sqs://any:any@"), backend="file://" + os.getcwd())
app.conf.update(broker_transport_options={"is_secure": False}, task_acks_late=True)


@app.task(name="square", bind=True)
def square(task, n):
    if n % 5 == 0 and not task.request.retries:
        raise task.retry(countdown=0)
    return n * n


class Worker(unittest.TestCase):
    def test_it_completes_tasks_and_deletes_their_messages(self):
        results = [square.delay(n) for n in range(30)]
        worker = subprocess.Popen([sys.executable, "-m", "celery", "--quiet", "-A", __name__, "worker", "--concurrency", "2", "--loglevel", "ERROR"])
        self.addCleanup(worker.wait)
        self.addCleanup(worker.terminate)
        self.assertEqual([r.get(timeout=60, interval=0.05) for r in results], [n * n for n in range(30)])

        sqs = boto3.client("sqs", endpoint_url=endpoint)
        queue, deadline = sqs.get_queue_url(QueueName="celery")["QueueUrl"], time.monotonic() + 30
        depths = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        while set((left := sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=depths)["Attributes"]).values()) != {"0"}:
            self.assertLess(time.monotonic(), deadline, left)
