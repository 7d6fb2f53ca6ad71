"""Logs settings and metrics to MLflow, in ./mlflow.db. Needs: pip install mlflow"""

import mlflow

import tfdqn


class MlflowLogger(tfdqn.Callback):
    def on_start(self, config, spec, step):
        mlflow.log_params({name: getattr(config, name) for name in ("game", "seed", "lr")})

    def on_progress(self, record, q):
        metrics = {f"train/{k}": v for k, v in record._asdict().items() if v is not None}
        mlflow.log_metrics(metrics, step=record.step)

    def on_evaluation(self, record, clip):
        mlflow.log_metric("eval/mean", record.mean, step=record.step)


mlflow.set_tracking_uri("sqlite:///mlflow.db")
with mlflow.start_run() as mlflow_run:
    tfdqn.train("CartPole-v1", callbacks=[MlflowLogger()], tag="mlflow", train_steps=5000)
print(f"MLflow run {mlflow_run.info.run_id}")
